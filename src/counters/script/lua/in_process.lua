-- The start of the script in Weir's own process. The caller hands in the values of the keys, and
-- takes their new values from the reply.

local batch, loaded = ...
local now, _, first_entry = struct.unpack(LAYOUT.HEADER, batch)
return (load_module("batch", batch, first_entry, loaded, now, 0, true))
