//! Tonic's codec takes two buffers of 8 KiB for each call, which with many calls in flight crowd
//! the processor's cache. These fit our messages, and grow for a larger one.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

const BUFFER_BYTES: usize = 256;
/// Tonic's own value. It matters only to streams.
const YIELD_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct SmallBuffers<Out, In>(PhantomData<(Out, In)>);

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for SmallBuffers<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(BUFFER_BYTES, YIELD_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(BUFFER_BYTES, YIELD_BYTES))
    }
}
