"""Decoding image files. Pillow does the work, and is imported only when a graph needs it."""

import io

import numpy as np

from refgraph.errors import LimitError
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.text.extras import require_extra
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Images")

STREAM = Rule("`encoded` has rank 1.")
PIXEL_FORMAT = Rule("`pixel_format` is `RGB`, `BGR` or `Grayscale`.")

DECODER_ROUNDING = Unspecified(
    "Decoders round differently. The canonical pixels are Pillow's; those of a JPEG may be off by"
    " up to 3, and a grey that is mixed from colours by 1."
)

_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


def _image_shape(encoded: Tensor, *, pixel_format: str) -> Shape:
    shapes.with_rank(STREAM, encoded, 1)
    PIXEL_FORMAT.require(pixel_format in _CHANNELS, f"it is {pixel_format!r}")
    return (UNKNOWN, UNKNOWN, _CHANNELS[pixel_format])


@family.primitive(
    "ImageDecoder",
    (20,),
    "uint8 -> uint8",
    rules=(STREAM, PIXEL_FORMAT),
    open=(DECODER_ROUNDING,),
    infer=_image_shape,
    allowance=EXACT,
    sized_by_values=True,
)
def image_decoder(encoded: Array, *, pixel_format: str = "RGB", choose: Choices) -> Array:
    r"""The pixels of an image file. Transparency is dropped, and of 16 bits the high 8 are kept. A
    file that cannot be decoded gives an image with no rows and no columns.

    Takes:
        encoded [length]: The bytes of a BMP, JPEG, JPEG 2000, TIFF, PNG, WebP or portable-map file.
        pixel_format: The result's channels: RGB, BGR or Grayscale.
    Gives:
        [height, width, 1 if pixel_format == "Grayscale" else 3]
    Where:
        height, width: Those of the image in the file.

    >>> op.ImageDecoder(np.frombuffer(b"P6 1 1 255 \x01\x02\x03", uint8), pixel_format="BGR")
    uint8[1, 1, 3] [[[3, 2, 1]]]
    """
    require_extra("ImageDecoder")
    pixels, slack = _decode(encoded.tobytes(), grey=pixel_format == "Grayscale")
    pixels = pixels[..., ::-1] if pixel_format == "BGR" else pixels
    errors = [error for error in range(-slack, slack + 1) if error]
    others = [np.clip(pixels + np.int16(error), 0, 255).astype(np.uint8) for error in errors]
    return choose.either(DECODER_ROUNDING, pixels, *others) if others else pixels


def _decode(file: bytes, grey: bool) -> tuple[Array, int]:
    """The pixels, and by how much another decoder's may differ."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(file), formats=_FORMATS) as opened:
            image: Image.Image = opened
            if image.mode.startswith("I"):  # Pillow's own conversion would clip at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
            is_mixed = grey and image.mode not in ("1", "L", "LA")
            return pixels, 3 if opened.format == "JPEG" else int(is_mixed)
    except Image.DecompressionBombError as error:
        raise LimitError(f"the image is too large to decode: {error}") from None
    except (OSError, SyntaxError, ValueError, EOFError):  # Pillow's ways to say that a file is bad
        return np.zeros((0, 0, 1 if grey else 3), np.uint8), 0
