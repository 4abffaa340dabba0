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
    from ...export.c_headers import model_header
    from ...support.files import make_folder, write_files

    model = options.executable_from(args, *options.model_from(args))
    make_folder(args.output)
    memory, header = (args.output / name for name in _FILE_NAMES)
    write_files(args.output, {memory.name: model.link().data, header.name: model_header(model)})
    size = model.assembler.extent
    if not args.json:
        print(f"Wrote {memory}, of {size:,} bytes, and {header}")
    return {"memory": memory, "header": header, "bytes": size}
