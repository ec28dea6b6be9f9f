"""Installs one conda-forge package where no conda client is on PATH: conda_install.py DIR SPEC."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def install_package(prefix: Path, spec: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_package(Path(sys.argv[1]), sys.argv[2]))
