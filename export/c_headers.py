"""C headers: a core's registers, and what a host must know of a model in its memory."""

import zlib
from collections.abc import Iterable
from dataclasses import astuple, fields
from typing import TYPE_CHECKING

from ..spec import registers as at
from ..spec.channels import image_alignment
from ..spec.config import FAR_START, SEGMENT, Config
from ..spec.passes import MAX_STOP_IDS, Status
from ..spec.sampling import CANDIDATES, FIRST_CANDIDATE_WORD
from .reference import CAUSES, REGISTER_RECORDS

if TYPE_CHECKING:
    from ..compiler.lowering.executable import Executable

# A name without its TERCET_, a value, and a comment.
Macro = tuple[str, int | str, str]

_ACCESSORS = """\
/* A field of a record, in an array of words: TERCET_SET(node, NODE_TOKEN, 7). */
#define TERCET_GET(words, field) \\
    ((words)[TERCET_##field##_WORD] >> TERCET_##field##_SHIFT & TERCET_##field##_MASK)
#define TERCET_SET(words, field, value) \\
    ((words)[TERCET_##field##_WORD] = \\
         ((words)[TERCET_##field##_WORD] & ~(TERCET_##field##_MASK << TERCET_##field##_SHIFT)) | \\
         ((uint32_t)(value) & TERCET_##field##_MASK) << TERCET_##field##_SHIFT)"""


def core_header(config: Config) -> str:
    identity = at.identity_words(config)
    keys = [
        (f"CONFIG_{key.name}", round(1000 * value), "in thousandths")
        if key.type is float
        else (f"CONFIG_{key.name}", int(value), "")
        for key, value in zip(fields(Config), astuple(config), strict=True)
    ]
    offsets = {
        "identity": (at.IDENTITY, "read: TERCET_IDENTITY_VALUES"),
        "window": (at.WINDOW, "read, write: the bus address of address 0, >> TERCET_WINDOW_SHIFT"),
        "control": (at.CONTROL, "write"),
        "launch": (at.REQUEST, "write"),
        "verification": (at.REQUEST + 4 * at.VERIFICATION_WORD, "write"),
        "stops": (at.REQUEST + 4 * at.STOPS_WORD, "write: ids with TERCET_STOP_VALID, or zeros"),
        "nodes": (at.REQUEST + 4 * at.NODES_WORD, "write: a NODE and a SAMPLER for each token"),
        "drafts": (at.REQUEST + 4 * at.drafts_word(config), "write: a DISTRIBUTION for each"),
        "states": (at.STATES, "write, if the model has state: STATEBUFFERS for each sequence"),
        "outcome": (at.OUTCOME, "read"),
        "channels": (at.CHANNELS, "read, if there are several: cycles in which each owed a read"),
        "proposals": (at.PROPOSALS, "read: levels of candidates; a REPORT_STRIDE a sequence"),
        "reports": (at.REPORTS, "read: a SUMMARY, a DISTRIBUTION and candidates for each node"),
    }
    constants: list[Macro] = [
        ("MAGIC", f"{at.MAGIC:#x}u", ""),
        ("INTERFACE_VERSION", at.INTERFACE_VERSION, ""),
        ("IDENTITY_WORDS", len(identity), ""),
        ("IDENTITY_VALUES", "{" + ", ".join(f"{x}u" for x in identity) + "}", ""),
        ("WINDOW_SHIFT", at.WINDOW_SHIFT, ""),
        ("MAX_STOP_IDS", MAX_STOP_IDS, ""),
        ("STOP_VALID", f"{at.STOP_VALID:#x}u", ""),
        ("REPORT_STRIDE", f"{at.REPORT_STRIDE:#x}u", "bytes from one node's report to the next"),
        ("REPORT_CANDIDATE_WORD", FIRST_CANDIDATE_WORD, "where the candidates start"),
        ("CANDIDATES", CANDIDATES, "pairs of a token and its float32 logit"),
        ("SEGMENT", SEGMENT, "only a chain of nodes may cross a multiple of this position"),
    ]
    counters = [
        (f"COUNTER_{name}", f"{at.COUNTERS + 4 * index:#05x}u", meaning)
        for index, (name, meaning) in enumerate(at.COUNTER_NAMES.items())
    ]
    return _header(
        "TERCET_CORE_H",
        "The registers of a Tercet core. `tercet verilog` wrote this file.",
        "#include <stdint.h>",
        _group("The configuration", [*keys, ("CONFIG_CHECKSUM", _checksum(config), "")]),
        _group("Constants", constants),
        _group(
            "Byte offsets on s_axil. Registers are whole 32-bit words",
            [(f"REG_{name}", f"{offset:#05x}u", text) for name, (offset, text) in offsets.items()],
        ),
        _group("Byte offsets of the counts over the last pass", counters),
        _group("Values for CONTROL", [(f"CONTROL_{x.name}", x.value, "") for x in at.Control]),
        _group("How a pass ended", [(f"STATUS_{x.name}", x.value, CAUSES[x]) for x in Status]),
        _ACCESSORS,
        *map(_record, REGISTER_RECORDS),
    )


def model_header(model: "Executable") -> str:
    from ..compiler.lowering.memory_plan import plan_memory

    image, config, plan = model.image, model.config, plan_memory(model)
    vocab = image.architecture.vocab
    caches = plan.caches(plan.context)
    states = plan.writable.start + image.has_shortlist * (plan.writable.stop - plan.spill)
    stops = [token for token in image.text.stop_ids if 0 <= token < vocab]
    alignment = FAR_START if model.assembler.far_size else image_alignment(config)
    macros: list[Macro] = [
        ("BYTES", model.assembler.extent, "of tercet_model.bin; its program starts at byte 0"),
        ("ALIGNMENT", alignment, "load it at a multiple of this"),
        ("INSTRUCTIONS", model.length(), "of a pass that samples"),
        ("BODY_INSTRUCTIONS", model.body, "of a pass that only fills the cache"),
        ("VOCAB", vocab, ""),
        ("CONTEXT", plan.context, "the most positions of a sequence"),
        ("WRITABLE", plan.writable.start, "offset of free memory; give it as `spill_address` too"),
        ("STATES", states, "offset for two buffers of state, past a shortlist's logits"),
        ("STATE_BYTES", model.state_bytes, "of one buffer; 0 if the model has only attention"),
        ("CACHE", states + 2 * model.state_bytes, "offset for KV caches"),
        ("CACHE_BYTES", caches.step, "of one sequence at the whole context"),
        ("STOP_COUNT", len(stops), ""),
        ("STOP_IDS", "{" + "".join(f"{x}u, " for x in stops) + "0u}", "the last 0 is padding"),
    ]
    if (tokens := image.draft_tokens) is not None:
        macros += [
            ("DRAFT_PROGRAM", 0, "its levels follow the instructions of a pass that samples"),
            ("DRAFT_LEVELS", image.levels, ""),
            ("DRAFT_INSTRUCTIONS", model.length(levels=1) - model.length(), "that each level adds"),
            ("DRAFT_TOKENS", "{" + ", ".join(map(str, tokens)) + "}", "of a PROPOSAL's row"),
        ]
    return _header(
        "TERCET_MODEL_H",
        "A model for a Tercet core. `tercet export` wrote this file.",
        f"#if defined(TERCET_CONFIG_CHECKSUM) && TERCET_CONFIG_CHECKSUM != {_checksum(config)}\n"
        '#error "the model is for another configuration: export it with the core\'s --config"\n'
        "#endif",
        _group("Offsets count from the image", [(f"MODEL_{x}", *rest) for x, *rest in macros]),
    )


def _checksum(config: Config) -> str:
    return f"{zlib.crc32(str(at.identity_words(config)).encode()):#010x}u"


def _record(kind: type) -> str:
    macros: list[Macro] = [(f"{kind.__name__}_WORDS", kind.word_count(), "")]
    for field in kind.layout():
        name = f"{kind.__name__}_{field.name}"
        macros += [
            (f"{name}_WORD", field.offset // 32, field.doc),
            (f"{name}_SHIFT", field.offset % 32, ""),
            (f"{name}_MASK", f"{(1 << field.width) - 1:#x}u", ""),
        ]
    return _group(kind.__name__, macros)


def _group(title: str, macros: Iterable[tuple]) -> str:
    lines = [f"/* {title}. */"]
    for name, value, comment in macros:
        suffix = ("u" if isinstance(value, int) else "") + (f" /* {comment} */" if comment else "")
        lines.append(f"#define TERCET_{name.upper()} {value}{suffix}")
    return "\n".join(lines)


def _header(guard: str, title: str, *parts: str) -> str:
    opening = f"/* {title} */\n#ifndef {guard}\n#define {guard}"
    return "\n\n".join([opening, *parts, "#endif\n"])
