"""`tercet export`: a model as raw memory and a C header, for a host without Python."""

import argparse

from .. import options, workloads

HELP = "write a model's memory image and a C header for it"
_FILE_NAMES = ("tercet_model.bin", "tercet_model.h")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_storage_arguments(parser)
    workloads.add_shape_argument(parser)
    options.add_output_argument(parser, lambda args: _FILE_NAMES)


def run(args: argparse.Namespace) -> dict:
    from ...export.bundle import write_files
    from ...export.c_headers import model_header
    from ...support.files import make_folder

    model, config = (None, options.config_from(args)) if args.shape else options.model_from(args)
    workloads.shape_from(args)
    make_folder(args.output)
    image = options.image_of(args, model, config) if model else workloads.image_from(args)
    memory, header = (args.output / name for name in _FILE_NAMES)
    write_files(
        args.output, {memory.name: image.memory.data, header.name: model_header(image, config)}
    )
    if not args.json:
        print(f"Wrote {memory}, of {len(image.memory):,} bytes, and {header}")
    return {"memory": memory, "header": header, "bytes": len(image.memory)}
