"""How a stream's messages are laid out."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from boltsight.yaml_file import Strict

Format = Literal["numpy", "msgpack", "open3d", "pointcloud2", "raw", "custom"]
Content = Literal["points", "height_map", "profile", "profiles", "intensity"]
Triple = tuple[float, float, float]
#: A depth image's FX, FY, CX, CY and, if given, the STEP of its z.
Intrinsics = Annotated[tuple[float, ...], Field(min_length=4, max_length=5)]

PICKLE_REFUSED = "pickled data is refused, because loading it would run the sender's code: send a numeric array"


class ProfileOptions(Strict):
    """How profiles are stacked into frames."""

    #: The travel between profiles, for those whose header has no `y`.
    step_mm: PositiveFloat | None = None
    #: The travel for each of the `encoder_counts`, unless the header gives it. Under 0, y falls as they rise.
    encoder_mm: float | None = None
    #: The rate at which profiles with `stamps_ns` lie one step apart. By default, that at the start of a run.
    rate_hz: PositiveFloat | None = None
    frame_mm: PositiveFloat = 500.0
    #: An M36 washer is 66 mm wide. With half of this on each side of a seam, one frame holds it and its seat whole.
    overlap_mm: PositiveFloat = 120.0
    #: The last frame of a run is finished after this long without a profile.
    idle_s: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _advances(self) -> Self:
        if self.overlap_mm > self.frame_mm / 2:
            raise ValueError("overlap_mm must be at most half of frame_mm")
        return self


class WireOptions(Strict):
    """`format` is how an array is packed into a message, and `content` is what the array holds."""

    format: Format = "numpy"
    content: Content = "points"
    #: raw: the values of a point and any bytes before the first, such as `xyzi` or `512+float32x3`.
    layout: str | None = None
    #: raw: an int32 with the number of points comes before them.
    counted: bool = False
    #: raw: the topic is glued before the data, and ends with this text.
    separator: Annotated[str, Field(min_length=1)] | None = None
    #: msgpack: the key of the array, where the map holds several.
    key: str | None = None
    #: custom: `module:function` or `file.py:function`.
    decoder: Annotated[str, Field(pattern=r"^.+:\w+$")] | None = None
    #: height_map, profile and profiles: for messages whose header does not give them.
    scale: Triple | None = None
    offset: Triple = (0.0, 0.0, 0.0)
    invalid: tuple[float, ...] | None = None
    channels: tuple[str, ...] | None = None
    intrinsics: Intrinsics | None = None
    profiles: ProfileOptions = ProfileOptions()

    @field_validator("format", mode="before")
    @classmethod
    def _is_not_pickle(cls, name: object) -> object:
        if name in ("pickle", "pyobj"):
            raise ValueError(PICKLE_REFUSED)
        return name

    @model_validator(mode="after")
    def _fits_the_format(self) -> Self:
        for name, owner in (("layout", "raw"), ("counted", "raw"), ("separator", "raw"), ("decoder", "custom")):
            if getattr(self, name) and self.format != owner:
                raise ValueError(f"{name} goes with 'format: {owner}'")
        if self.format == "raw" and not self.layout:
            raise ValueError("the raw format needs a layout, such as xyz or xyzi")
        if self.format == "custom" and not self.decoder:
            raise ValueError("the custom format needs a decoder, such as my_decoder.py:decode")
        return self
