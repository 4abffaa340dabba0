"""`load`: everything that can be refused is refused before the long work starts."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from numbers import Integral
from pathlib import Path

from ..compiler.draft_head.program import with_draft_head
from ..compiler.image import Image
from ..spec.config import Config
from ..spec.model import Model
from ..spec.settings import load_config, suggestion, to_toml
from ..support.errors import InputError
from .backends import check_backend, open_device
from .device import Device
from .draft_heads import bundled_head
from .drafting import DRAFTERS
from .drafting.auto import Auto
from .drafting.cost import LinkSeconds, core_cost
from .drafting.guest import Guest, class_in_file, load_class
from .drafting.interface import Drafter
from .drafting.method import Method
from .drafting.model import check_same_vocabulary
from .models import ModelSource, image_for, open_model
from .runner import Runner, plan_for
from .text.template_file import with_chat_template

# A way of drafting by its name, a drafter or what makes one, or a second model.
Draft = str | Model | Image | Method | Drafter | Callable[[], Drafter]


def load(
    model: ModelSource = None,
    *,
    backend: str | Device = "rtl",
    config: Config | str | Path | None = None,
    planes: int | None = None,
    draft: Draft | Path | None = "auto",
    draft_nodes: int | None = None,
    draft_planes: int | None = None,
    port: str | None = None,
    key: str | Path | None = None,
    chat_template: str | Path | None = None,
) -> Runner:
    """Put a model on a device. docs/python.md describes the arguments."""
    wanted = None if config is None else load_config(config)
    if isinstance(backend, str):
        check_backend(backend, port, key)
    opened = with_chat_template(open_model(model), chat_template)
    draft = open_draft("none" if draft is None else draft, opened)
    shared_planes = planes if draft_planes is None else draft_planes
    if draft_planes is not None and not isinstance(draft, Model | Image):
        raise InputError("draft_planes is for a draft model. Name one, or leave it out.")
    if isinstance(opened, Image) and isinstance(draft, Model) and draft_planes is None:
        planes = None  # it can only mean the draft's
    config = wanted or (opened.config if isinstance(opened, Image) else load_config())

    with ExitStack() as on_failure:

        def open_named(backend: str, config: Config) -> Device:
            device = open_device(backend, config, port, key)
            on_failure.callback(device.close)
            return device

        # A board decides the configuration. A simulator is built for it, which takes long.
        device = open_named("board", config) if backend == "board" else backend
        if not isinstance(device, str):
            config = _device_config(device, wanted)
        nodes = checked_nodes(draft_nodes, config)
        image = ready_to_draft(image_for(opened, config, planes), opened, draft)
        if isinstance(draft, Model | Image):
            own = draft_planes if isinstance(draft, Image) else shared_planes
            drafter = image_for(draft, config, own)
        else:
            drafter = method_maker(draft, image, config, getattr(device, "link_seconds", None))()
        if isinstance(device, str):
            plan_for(config, image, drafter)
            device = open_named(device, config)
        runner = Runner(device, image, drafter, nodes, owns_device=isinstance(backend, str))
        on_failure.pop_all()
    return runner


def ready_to_draft(image: Image, model: Model | Image, draft: Draft) -> Image:
    """The demo model gets its draft head whenever the drafter has a use for one."""
    wanted = isinstance(draft, Auto) or draft in ("auto", "head")
    head = bundled_head(model) if wanted and not image.draft_head else None
    return with_draft_head(image, head) if head else image


def method_maker(
    draft: Draft, image: Image, config: Config, link: LinkSeconds | None = None
) -> Callable[[], Method | None]:
    """Each call gives a drafter that has learnt nothing, unless `draft` is a drafter itself."""
    if isinstance(draft, str):
        return partial(DRAFTERS[draft], image, cache(partial(core_cost, image, config, link)))
    assert not isinstance(draft, Model | Image)
    if isinstance(draft, Method):
        return lambda: draft
    make = (lambda: draft) if isinstance(draft, Drafter) else draft
    return lambda: Guest(make, image.architecture.vocab)


def open_draft(draft: Draft | Path, model: Model | Image) -> Draft:
    """A second model is opened, and must be able to draft for `model`."""
    if isinstance(draft, type):
        raise InputError(f"{draft.__name__} is a class. Give an instance of it as the drafter.")
    if isinstance(draft, Drafter | Method) or (isinstance(draft, str) and draft in DRAFTERS):
        return draft
    if isinstance(draft, str | Path) and (named := class_in_file(str(draft))):
        return load_class(*named)
    if not isinstance(draft, str | Path | Model | Image):
        raise InputError(f"{draft!r} is not a drafter. Give it the methods propose and observe.")
    try:
        opened = open_model(draft)
    except InputError as error:
        raise InputError(
            f"The draft is neither one of {', '.join(DRAFTERS)} nor a usable model."
            f"{suggestion(str(draft), DRAFTERS)} {error}"
        ) from None
    check_same_vocabulary(model, opened)
    return opened


def _device_config(device: Device, wanted: Config | None) -> Config:
    if wanted is not None and wanted != device.config:
        lines = zip(to_toml(device.config).splitlines(), to_toml(wanted).splitlines(), strict=True)
        actual, asked = next((ours, theirs) for ours, theirs in lines if ours != theirs)
        raise InputError(
            f"The device has {actual}, not {asked}. Leave out --config and --set to use its own "
            "configuration."
        )
    return device.config


def checked_nodes(nodes: int | None, config: Config) -> int:
    if nodes is None:
        return config.tokens
    if not isinstance(nodes, Integral) or not 1 <= nodes <= config.tokens:
        raise InputError(
            f"--draft-nodes is {nodes}, but this configuration takes from 1 to {config.tokens} "
            "tokens a pass. Use fewer nodes, or a configuration with more `tokens`."
        )
    return int(nodes)
