"""`load`: everything that can be refused is refused before the long work starts."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from numbers import Integral
from pathlib import Path

from ..compiler.image import Image
from ..compiler.lowering.executable import Executable, lower
from ..compiler.lowering.limits import own_config
from ..compiler.options import CompileOptions
from ..compiler.pipeline import ModelSource, has_bundled_head, make_image, open_model
from ..model.weights import Model
from ..spec.config import Config
from ..spec.device import Device
from ..spec.settings import load_config, suggestion, to_toml
from ..support.errors import InputError
from .backends import check_backend, open_device
from .drafting import DRAFTERS
from .drafting.auto import Auto
from .drafting.cost import core_cost
from .drafting.factory import DrafterFactory
from .drafting.interface import Drafter
from .drafting.model import DraftModel, check_same_vocabulary
from .drafting.user import UserDrafter, class_in_file, load_class
from .runner import Runner, plan_for

# A way of drafting by its name, a drafter or what makes one, or a second model.
Draft = str | Model | Image | DrafterFactory | Drafter | Callable[[], Drafter]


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
    adapter: str | Path | None = None,
    attend_within: float | None = None,
) -> Runner:
    """Put a model on a device. docs/python.md describes the arguments."""
    wanted = None if config is None else load_config(config)
    if isinstance(backend, str):
        check_backend(backend, port, key)
    opened = open_model(model, chat_template=chat_template, adapter=adapter)
    draft = open_draft("none" if draft is None else draft, opened)
    if draft_planes is not None and not isinstance(draft, Model | Image):
        raise InputError("The draft is not a model, and has no planes. Leave out --draft-planes.")
    if isinstance(draft, Model) and draft_planes is None:
        draft_planes, planes = planes, None if isinstance(opened, Image) else planes
    config = wanted or usual_config(opened, backend == "golden", draft)

    with ExitStack() as on_failure:

        def open_named(backend: str, config: Config) -> Device:
            device = open_device(backend, config, port, key)
            on_failure.callback(device.close)
            return device

        # A board decides the configuration. A simulator is built for it, which takes long.
        device = open_named("board", config) if backend == "board" else backend
        if not isinstance(device, str):
            config = _device_config(device, wanted)
        nodes = _checked_nodes(draft_nodes, config)
        head = wants_bundled_head(opened, draft)
        options = CompileOptions(planes=planes, draft_head=head, attend_within=attend_within)
        image = make_image(opened, options, config)
        # Every pass feeds a head, so one that the drafter does not ask is left out.
        executable = lower(image if _uses_head(draft) else image.without_head(), config)
        if isinstance(draft, Model | Image):
            second = make_image(draft, CompileOptions(planes=draft_planes), config)
            make = partial(DraftModel, lower(second.without_head(), config))
        else:
            make = _factory_maker(draft, executable, device)
        if isinstance(device, str):
            plan_for(executable, make())
            device = open_named(device, config)
        runner = Runner(device, executable, make, nodes, owns_device=isinstance(backend, str))
        on_failure.pop_all()
    return runner


def usual_config(model: Model | Image, golden: bool, draft: object = None) -> Config:
    """When none is named. The golden model has no chip to fit, so it takes the model's limits."""
    if isinstance(model, Image) and model.config:
        return model.config
    config = load_config()
    for each in (model, draft) if golden else ():
        if isinstance(each, Model | Image):
            config = own_config(each.architecture, config)
    return config


def wants_bundled_head(model: Model | Image, draft: object) -> bool:
    """The demo model gets its draft head whenever the drafter has a use for one."""
    return _uses_head(draft) and has_bundled_head(model)


def _uses_head(draft: object) -> bool:
    return isinstance(draft, Auto) or draft in ("auto", "head")


def _factory_maker(
    draft: Draft, model: Executable, device: str | Device
) -> Callable[[], DrafterFactory | None]:
    """Each call gives one that has learnt nothing, unless `draft` is an instance."""
    if isinstance(draft, str):
        link = (lambda request: 0.0) if isinstance(device, str) else device.link_seconds
        return partial(DRAFTERS[draft], model, cache(partial(core_cost, model, link)))
    assert not isinstance(draft, Model | Image)
    if isinstance(draft, DrafterFactory):
        return lambda: draft
    make = (lambda: draft) if isinstance(draft, Drafter) else draft
    return partial(UserDrafter, make, model.image.architecture.vocab)


def open_draft(draft: Draft | Path, model: Model | Image) -> Draft:
    """A second model is opened, and must be able to draft for `model`."""
    if model.architecture.block_size:
        if draft not in ("auto", "none"):
            raise InputError(f"{model.name} decodes by block diffusion. Leave out the draft.")
        return "none"
    if isinstance(draft, type):
        raise InputError(f"{draft.__name__} is a class. Give an instance of it as the drafter.")
    if isinstance(draft, Drafter | DrafterFactory) or (
        isinstance(draft, str) and draft in DRAFTERS
    ):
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


def _checked_nodes(nodes: int | None, config: Config) -> int:
    if nodes is None:
        return config.tokens
    if not isinstance(nodes, Integral) or not 1 <= nodes <= config.tokens:
        raise InputError(
            f"--draft-nodes is {nodes}, but this configuration takes from 1 to {config.tokens} "
            "tokens a pass. Use fewer nodes, or a configuration with more `tokens`."
        )
    return int(nodes)
