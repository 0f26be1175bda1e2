//! Protobuf with small buffers. A stream keeps its buffer for as long as it is open, and tonic's
//! own 8 KiB is fifty pause signals. A buffer grows for a message that needs it.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

const FIRST_SIZE: usize = 512;

/// How much a stream gathers before it sends. This is tonic's default.
const YIELD_THRESHOLD: usize = 32 << 10;

#[derive(Default)]
pub struct Codec<T, U>(PhantomData<(T, U)>);

impl<T: Message + 'static, U: Message + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = ProstDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_SIZE, YIELD_THRESHOLD))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(FIRST_SIZE, YIELD_THRESHOLD))
    }
}
