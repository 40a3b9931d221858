"""Each flash port against a mock of its vendor's API. scenarios.c holds the checks, for speed."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import pytest

from gradlet.artifact.folder import open_folder
from support.firmware import compiled, run
from support.manual import blocks

HERE = Path(__file__).parent
ROUNDS = int(os.environ.get("GRADLET_SEEDS", 1))
SCENARIOS = ("power_cuts", "geometry", "grown_region", "stale_flags", "stale_cache", "torn_words")
ZEPHYR = "CONFIG_FLASH_MAP CONFIG_FLASH_PAGE_LAYOUT"
ZEPHYR_STM32 = f"{ZEPHYR} CONFIG_SOC_FAMILY_STM32"
DB1M = DUALBANK = 1
DBANK = NOT_DBANK = 2
SWAPPED = 4


def bank(sizes, start=0, number=0, first=0):
    """Erase units as the HAL counts them: bank, number, start and size. Starts and sizes are in KiB."""
    starts = accumulate(sizes, initial=start)
    return [(number, first + i, at, size) for i, (at, size) in enumerate(zip(starts, sizes, strict=False))]


def sectors(least, large):
    return [least] * 4 + [4 * least] + [8 * least] * large


def two_banks(count, size, second, order=(0, 1)):
    return bank([size] * count, 0, order[0]) + bank([size] * count, second, order[1])


@dataclass
class Part:
    port: str
    macros: str
    kib: int
    units: list
    regions: tuple = ((0, 0), (0, 0))
    """The start and size of each, in KiB."""
    options: int = 0


F4_DUAL_1M = bank(sectors(16, 3)) + bank(sectors(16, 3), 512, first=12)
F4_DUAL_2M = bank(sectors(16, 7)) + bank(sectors(16, 7), 1024, first=12)
SMALL_AND_LARGE = ((16, 48), (256, 256))
PARTS = {
    "f407": Part("stm32", "STM32F407xx", 1024, bank(sectors(16, 7)), ((640, 384), (16, 32))),
    "f429": Part("stm32", "STM32F429xx", 2048, F4_DUAL_2M, ((1024, 64), (1792, 256))),
    "f429_1m": Part("stm32", "STM32F429xx", 1024, bank(sectors(16, 7)), SMALL_AND_LARGE),
    "f429_1m_dual": Part("stm32", "STM32F429xx", 1024, F4_DUAL_1M, ((512, 64), (768, 256)), DB1M),
    "f722_1v8": Part("stm32", "STM32F722xx GRADLET_STM32_LOW_VOLTAGE", 512, bank(sectors(16, 3)), SMALL_AND_LARGE),
    "f746": Part("stm32", "STM32F746xx", 1024, bank(sectors(32, 3)), ((32, 96), (512, 512))),
    "f767": Part("stm32", "STM32F767xx", 2048, bank(sectors(32, 7)), ((32, 96), (1536, 512)), NOT_DBANK),
    "f767_dual": Part("stm32", "STM32F767xx", 2048, F4_DUAL_2M, SMALL_AND_LARGE),
    "l432": Part("stm32", "STM32L432xx", 256, bank([2] * 128), ((200, 14), (250, 6))),
    "l476": Part("stm32", "STM32L476xx", 1024, two_banks(256, 2, 512), ((506, 14), (1016, 8))),
    "l476_swapped": Part(
        "stm32", "STM32L476xx", 512, two_banks(128, 2, 256, (1, 0)), ((250, 14), (504, 8)), DUALBANK | SWAPPED
    ),
    "l4r5": Part("stm32", "STM32L4R5xx", 2048, two_banks(256, 4, 1024), ((1020, 12), (2040, 8)), DBANK),
    "l4r5_single": Part("stm32", "STM32L4R5xx", 2048, bank([8] * 256), ((1016, 24), (2032, 16))),
    "g474_256k": Part("stm32", "STM32G474xx", 256, two_banks(64, 2, 256), ((114, 14), (256, 8)), DBANK),
    "g474_single": Part("stm32", "STM32G474xx", 512, bank([4] * 128), ((252, 12), (504, 8))),
    "wb55": Part("stm32", "STM32WB55xx", 1024, bank([4] * 203), ((700, 12), (804, 8)), 203 << 8),
    "h743_1m": Part("stm32", "STM32H743xx", 1024, two_banks(4, 128, 1024), ((128, 384), (1280, 256))),
    "h7a3": Part("stm32", "STM32H7A3xx", 2048, two_banks(128, 8, 1024), ((1016, 24), (2032, 16))),
    "zephyr": Part("zephyr", ZEPHYR, 512, bank([4] * 64 + [1] * 256), ((16, 12), (300, 7))),
    "zephyr_f746": Part("zephyr", f"{ZEPHYR_STM32} STM32F746xx", 1024, bank(sectors(32, 3)), ((32, 96), (512, 512))),
    "zephyr_l432": Part(
        "zephyr", f"{ZEPHYR_STM32} CONFIG_RUNTIME_NMI STM32L432xx", 256, bank([2] * 128), ((200, 14), (250, 6))
    ),
    "zephyr_h7a3": Part("zephyr", f"{ZEPHYR_STM32} STM32H7A3xx", 1024, bank([8] * 128), ((512, 24), (1008, 16))),
    "nrf52": Part("nrf52", "", 512, bank([4] * 128), ((400, 12), (504, 8))),
    "rp2040": Part("rp2040", "", 2048, bank([4] * 512), ((1024, 12), (2040, 8))),
}


def dense(width):
    return lambda net: net.softmax(net.dense(net.dense(net.input((1, 8)), width), 4))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two folders and their objects. A checkpoint of `net` takes 2.7 kB."""
    root = tmp_path_factory.mktemp("ports")
    for name, width in (("net", 16), ("other", 4)):
        folder = compiled(root, dense(width), name=name, optimizer="adam")
        run("gcc", "-O2", "-c", *folder.sources, "-o", root / f"{name}.o")
    return root


def compiler(root, port, macros, copy):
    return [
        *("gcc", "-std=c99", "-Og", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-Wno-unused-function"),
        *(f"-I{folder}" for folder in (HERE / "mocks", root / "net", root / "other")),
        *(f"-D{macro}" for macro in (f"PORT_{port.upper()}", f"PORT(name)=gradlet_{port}_##name", *macros.split())),
        f'-DFIRST_COPY="{copy}/ports/gradlet_{port}.h"',
        f'-DSECOND_COPY="{root}/other/ports/gradlet_{port}.h"',
        HERE / "scenarios.c",
    ]


@functools.cache
def program(root, port, macros, copy):
    built = copy.parent / "-".join([port, *macros.split()])
    run(*compiler(root, port, macros, copy), "-no-pie", root / "net.o", root / "other.o", "-o", built)
    return built


def play(root, part, scenario, copy=None):
    numbers = [ROUNDS, part.kib << 10, part.options, *(kib << 10 for region in part.regions for kib in region)]
    numbers += [value for *place, start, size in part.units for value in (*place, start << 10, size << 10)]
    command = [program(root, part.port, part.macros, copy or root / "net"), scenario]
    return subprocess.run(command, input=" ".join(map(str, numbers)), capture_output=True, text=True, timeout=600)


def cases(root, part, scenario):
    done = play(root, part, scenario)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(done.stdout)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("name", PARTS)
def test_scenario(models, name, scenario):
    assert cases(models, PARTS[name], scenario) > 0


@pytest.mark.parametrize("name", ["f407", "h743_1m"])
def test_a_large_sector_takes_40_saves_for_each_erase(models, name):
    assert open_folder(models / "net").manifest["checkpoint"]["bytes"] == pytest.approx(2700, abs=50)
    assert 0 < cases(models, PARTS[name], "wear") <= 120 / 40


@pytest.mark.parametrize("name", ["l476", "zephyr_l432", "nrf52", "rp2040"])
def test_the_manual_s_listings_compile(models, tmp_path, name):
    part = PARTS[name]
    code = "".join(block for block in blocks("docs/flash-ports.md", "c") if f"gradlet_{part.port}_" in block)
    code = re.sub(r"#include .(stm32l4xx_hal|zephyr/sys/reboot).h.", '#include "stm32_hal.h"', code)
    (tmp_path / "main.c").write_text(
        "#define PARTITION_ID(label) 0\nvoid NVIC_SystemReset(void), sys_reboot(int);\n"
        "enum { SYS_REBOOT_COLD };\n" + code.replace("kws", "net")
    )
    macros = [f"-D{macro}" for macro in part.macros.split()]
    run("gcc", "-Werror", "-fsyntax-only", *macros, f"-I{HERE}/mocks", f"-I{models}/net", tmp_path / "main.c")
    assert f"gradlet_{part.port}_open(" in code


def test_an_rp2040_whose_other_core_does_not_stop_keeps_its_checkpoint(models):
    assert cases(models, PARTS["rp2040"], "busy_core") > 0


@pytest.mark.parametrize(
    "part",
    [
        Part("stm32", "STM32F429xx", 2048, F4_DUAL_2M, options=SWAPPED),
        Part("stm32", "STM32F767xx", 2048, F4_DUAL_2M, options=SWAPPED),
        Part("stm32", "STM32L476xx", 512, bank([2] * 256)),
        Part("stm32", "STM32L4R5xx", 1024, bank([8] * 128), options=DBANK),
    ],
    ids=lambda part: part.macros,
)
def test_a_mode_whose_numbering_is_not_known_opens_nothing(models, part):
    assert cases(models, part, "refused") > 0


@pytest.mark.parametrize(
    ("port", "macros", "named"),
    [
        ("zephyr", f"{ZEPHYR_STM32} STM32L432xx", "set CONFIG_RUNTIME_NMI"),
        ("zephyr", "CONFIG_FLASH_MAP", "and CONFIG_FLASH_PAGE_LAYOUT"),
        ("stm32", "STM32U585xx", "knows the F4, F7"),
        ("nrf52", "SOFTDEVICE_PRESENT", "a SoftDevice owns the NVMC"),
    ],
)
def test_a_build_that_cannot_work_says_why(models, port, macros, named):
    done = subprocess.run([*compiler(models, port, macros, models / "net"), "-E"], capture_output=True, text=True)
    assert done.returncode and named in done.stderr


@pytest.mark.parametrize(
    ("name", "scenario", "right", "wrong"),
    [
        ("zephyr", "power_cuts", "(off_t)offset, region->flash.erase_size)", "(off_t)offset, region ? 1024 : 0)"),
        ("zephyr_l432", "power_cuts", "return region->is_reading;", "return 0;"),
        ("zephyr_f746", "stale_flags", "TRIES_ 2", "TRIES_ 1"),
        ("f746", "stale_cache", "(SCB->CCR & SCB_CCR_DC_Msk)", "0"),
        ("f407", "stale_cache", "SET_BIT(FLASH->ACR, FLASH_ACR_DCRST);", ""),
        ("l476", "stale_flags", "(FLASH->SR & FLASH_FLAG_SR_ERRORS)", "FLASH_FLAG_SR_ERRORS"),
        ("g474_single", "torn_words", "? 8 : 16", "? 8 : 8"),
        ("h7a3", "torn_words", "&& failed < address + size", "&& size"),
    ],
)
def test_the_mocks_catch_a_planted_fault(models, tmp_path, name, scenario, right, wrong):
    copy = shutil.copytree(models / "net", tmp_path / "net")
    (header,) = (file for file in copy.glob("ports/*.h") if right in file.read_text())
    header.write_text(header.read_text().replace(right, wrong))
    done = play(models, PARTS[name], scenario, copy)
    assert done.returncode == 1 and str(HERE) in done.stdout
