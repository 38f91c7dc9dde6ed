//! A gRPC codec with small buffers.
//!
//! Tonic's codec takes two buffers of 8 KiB for each call, which crowd the processor's cache when
//! many calls are in flight. These buffers fit Weir's usual messages, and grow for a larger one.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

const BUFFER_BYTES: usize = 256;
/// A stream's messages are sent once this much is buffered. The value is tonic's default.
const YIELD_BYTES: usize = 32 << 10;

/// The codec that the generated stubs use. It encodes `Out` and decodes `In`.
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
