//! Protobuf with small buffers. They grow for a large message.
//!
//! tonic's own take 16 KiB for each stream, and a leader holds a stream for every node.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

const BUFFER: usize = 512;
/// Messages that are ready together go out in chunks of about this size.
const CHUNK: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Codec<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> tonic::codec::Codec for Codec<Out, In>
where
    Out: Message + Send + 'static,
    In: Message + Default + Send + 'static,
{
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(BUFFER, CHUNK))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(BUFFER, CHUNK))
    }
}
