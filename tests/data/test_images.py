import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from fsldist.data.images import UnreadableImage, decode_stored, for_shard, read_photo
from tests.helpers import file_of, noise

COLOURS = np.array([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [240, 240, 240]]], np.uint8)
UPRIGHT = Image.fromarray(COLOURS).resize((64, 48), Image.Resampling.NEAREST)


def loaded(content, shorter_side=168):
    return np.asarray(decode_stored(for_shard(content, shorter_side).content), int)


def assert_looks_like(pixels, expected=UPRIGHT):
    height, width, _ = pixels.shape
    assert width / height == pytest.approx(expected.width / expected.height, abs=0.05)
    assert np.abs(pixels - np.asarray(expected.resize((width, height)))).mean() < 10


@pytest.mark.parametrize("file_format", ["JPEG", "WEBP", "PNG", "TIFF"])
@pytest.mark.parametrize("shorter_side", [168, 24])
@pytest.mark.parametrize(
    ("orientation", "turn"), [(3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_photos_come_out_upright(file_format, shorter_side, orientation, turn):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_looks_like(loaded(file_of(UPRIGHT.transpose(Image.Transpose[turn]), file_format, exif=exif), shorter_side))


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("RGB", "BMP"),
        ("RGB", "AVIF"),
        ("RGB", "HEIF"),
    ],
)
def test_colour_modes_and_formats(mode, file_format):
    pillow_heif.register_heif_opener()
    assert_looks_like(loaded(file_of(UPRIGHT.convert(mode, palette=Image.Palette.ADAPTIVE), file_format)))


def test_grey_and_the_first_frame_of_a_camera_pair():
    assert_looks_like(loaded(file_of(UPRIGHT.convert("L"), "JPEG")), UPRIGHT.convert("L").convert("RGB"))
    assert_looks_like(loaded(file_of(UPRIGHT, "MPO", save_all=True, append_images=[UPRIGHT.rotate(180)])))


def test_transparency_shows_white():
    clear = UPRIGHT.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 32, 24))
    palette = UPRIGHT.convert("P", palette=Image.Palette.ADAPTIVE)
    for file in (
        file_of(clear),
        file_of(clear, "WEBP", lossless=True),
        file_of(palette, transparency=palette.getpixel((0, 0))),
    ):
        assert loaded(file)[[0, -1], 0].tolist() == [[255, 255, 255], [30, 30, 220]]


@pytest.mark.parametrize(("dtype", "file_format"), [("<u2", "PNG"), ("<u2", "TIFF"), (">u2", "TIFF"), ("f4", "TIFF")])
@pytest.mark.parametrize("white", [255, 1023, 65535])
def test_deep_grey_is_neither_clipped_nor_black(dtype, file_format, white):
    ramp = np.linspace(0, 1, 256)[None].repeat(8, axis=0)
    assert np.abs(loaded(file_of(np.rint(ramp * white).astype(dtype), file_format))[..., 0] - 255 * ramp).max() <= 1


SCENE = np.random.default_rng(0).beta(3, 2.5, (64, 64))
SCENE /= SCENE.max()


def grey(values, dtype, released=False):
    return np.asarray(read_photo(file_of(values.astype(dtype), "TIFF"), 64, released), float)[..., 0]


@pytest.mark.parametrize(
    ("dtype", "top", "outlier"),
    [("f4", 1, value) for value in (1.01, -0.02, 1e38, -1e38, np.nan, np.inf)]
    + [("u2", 1000, 1100), ("u2", 1000, 65535), ("u2", 4095, 4096), ("i4", 1000, -30000)],
)
def test_one_pixel_does_not_change_the_rest_of_a_deep_image(dtype, top, outlier):
    changed = SCENE * top
    changed[5, 5] = outlier
    difference = np.abs(grey(changed, dtype) - grey(SCENE * top, dtype))
    difference[5, 5] = 0
    assert difference.max() <= 1


@pytest.mark.parametrize(("dtype", "least", "most"), [("f4", 0.2, 5000), ("u2", 100, 65535)])
def test_a_slightly_brighter_frame_is_at_most_slightly_brighter(dtype, least, most):
    means = [grey(np.rint(SCENE * 1e4) / 1e4 * top, dtype).mean() for top in np.geomspace(least, most, 200)]
    assert np.diff(means).min() > -0.3  # The rounding of the file's own integers.
    assert np.diff(means).max() < 8
    assert 100 < means[-1] < 180


def test_floats_from_0_to_1_keep_their_tones_and_signed_values_are_all_seen():
    assert np.abs(grey(SCENE * 0.5, "f4") - SCENE * 127.5).max() <= 0.51
    ramp = np.linspace(0, 1, 256)[None].repeat(8, axis=0)
    assert np.abs(grey(ramp * 4000 - 1000, "i4") - 255 * ramp).max() <= 1.5
    assert grey(np.array([[70000.0]]), "f4").item() == 255


def test_the_released_reading_stays_for_released_classifiers():
    assert (grey(SCENE * 1100, "u2", released=True) == np.rint((SCENE * 1100).astype("u2") * (255 / 4095))).all()
    assert grey(SCENE * 1.01, "f4", released=True).max() == 1


@pytest.mark.parametrize("name", ["sBGR", "sRGB"])
def test_a_colour_profile_is_applied_whatever_its_name(name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert for_shard(file := file_of(UPRIGHT, icc_profile=profile), 168).content == file
    # The same profile, with its red and blue primaries swapped.
    swapped = profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), name.encode("utf-16-be"))
    assert_looks_like(loaded(file_of(UPRIGHT, icc_profile=swapped)), Image.fromarray(np.asarray(UPRIGHT)[..., ::-1]))
    as_released = read_photo(file_of(UPRIGHT, icc_profile=swapped), 168, released=True)
    assert (as_released.tobytes() == UPRIGHT.tobytes()) == (name == "sRGB")


def test_small_images_keep_their_bytes_and_larger_ones_shrink_and_lose_their_metadata():
    assert for_shard(small := file_of(UPRIGHT, "JPEG"), 64).content == small
    stored = for_shard(file_of(UPRIGHT.resize((1600, 1200)), "JPEG", comment=b"where I live"), 168)
    assert (stored.width, stored.height) == (224, 168)
    assert b"where I live" not in stored.content


def test_a_box_is_cut_from_a_photo_that_is_decoded_small():
    stored = for_shard(file_of(UPRIGHT.resize((1600, 1200), Image.Resampling.NEAREST), "JPEG"), 64, (800, 0, 1600, 600))
    assert (stored.width, stored.height) == (85, 64)
    assert np.abs(np.asarray(decode_stored(stored.content), int) - COLOURS[0, 1]).mean() < 5


def test_the_hash_is_of_the_pixels_and_not_of_the_file():
    files = [file_of(noise(0)), file_of(noise(0), "WEBP", lossless=True), file_of(noise(0), "BMP"), noise(0)]
    assert len({for_shard(file, 64).pixel_hash for file in files}) == 1
    assert for_shard(noise(0).reshape(4, 16, 3), 64).pixel_hash != for_shard(noise(0), 64).pixel_hash


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(side):
    png = file_of(noise(0))
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UnreadableImage, match="limit of 250,000,000 pixels"):
        for_shard(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], 64)


def test_postscript_is_never_interpreted():
    with pytest.raises(UnreadableImage, match="not an image in a supported format"):
        for_shard(file_of(UPRIGHT, "EPS"), 64)
