"""The files of an export, and writing them into a user's folder."""

from ..sim.designs import is_core, top_name, unit_verilog
from ..spec.config import Config
from ..spec.settings import to_toml
from .c_headers import core_header
from .fusesoc import core_file
from .lint import waiver_file
from .ports import port_sections, ports_of
from .reference import (
    channel_sections,
    instruction_sections,
    instructions_of,
    markdown,
    register_sections,
)
from .xilinx import with_interfaces


def design_files(design: str, config: Config) -> dict[str, tuple[str, str]]:
    """Each file's name and text, by its role."""
    top = top_name(design)
    page = [f"# {top}", f"`tercet verilog` wrote this page for the configuration in `{top}.toml`."]
    ports = ports_of(design, config)
    page += port_sections(ports)
    if is_core(design):
        page += channel_sections(config) + register_sections()
    elif own := instructions_of(design):
        page += ["## Instructions", "`s_axis_command_tdata` carries one."]
        page += instruction_sections(own)
    files = {
        "verilog": (f"{top}.v", with_interfaces(unit_verilog(design, config), ports)),
        "waivers": (f"{top}.vlt", waiver_file(top)),
        "page": (f"{top}.md", markdown(*page)),
        "config": (f"{top}.toml", to_toml(config)),
        "fusesoc": (f"{top}.core", core_file(top)),
    }
    return files | ({"header": (f"{top}.h", core_header(config))} if is_core(design) else {})
