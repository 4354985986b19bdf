"""Real OHIF in Chromium. SCREENSHOTS names a folder for what it shows."""

import os
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from highdicom.seg import segread
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from dicomnode.corrections.cases import corrected_cases
from dicomnode.objects.vocabulary import COMPARTMENT_STYLES, REGION_STYLES
from dicomnode.viewer.install import ohif_folder
from storage import tables
from tests import peers
from tests.node.phantom import scan
from tests.viewing.edits import VOXEL_MM3, lungs_of, settled

BONE = 2000
VIEWPORT = "[data-cy=viewport-pane]"


@pytest.fixture(scope="module")
def browser(program):
    if not ohif_folder(None).is_dir():
        peers.missing("OHIF (lungnode install-viewer)")
    with sync_playwright() as playwright:
        software_webgl = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=software_webgl
        )
        yield browser
        browser.close()


@pytest.fixture
def page(lab, browser):
    lab.start()
    origin, faults = f"http://127.0.0.1:{lab.ports.http}", []
    page = browser.new_page(base_url=origin, viewport={"width": 1300, "height": 760})
    expect.set_options(timeout=120_000)
    page.set_default_timeout(120_000)
    own = (origin, f"blob:{origin}", "data:")
    page.on("request", lambda one: one.url.startswith(own) or faults.append(one.url))
    page.on("response", lambda one: one.status < 400 or faults.append(one.url))
    page.on("console", lambda one: "Security Policy" in one.text and faults.append(one.text))
    yield page
    look(page, "last")
    page.close()
    assert not faults


@pytest.fixture
def images(lab, page):
    """The phantom, with a bone before its right lung, and part of its left over-inflated."""
    images = scan(WindowCenter=800, WindowWidth=2000)
    for image in images:
        pixels = image.pixel_array.copy()
        pixels[:10, 8:24] = BONE
        pixels[14:20, 28:36][pixels[14:20, 28:36] < 1000] = 100
        # An abrupt border would be held as free air.
        pixels[20:27, 28:36][pixels[20:27, 28:36] < 1000] = 200
        image.PixelData = pixels.tobytes()
    lab.send(images)
    lab.results()
    return images


def look(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"ohif-{name}.png"))


def on_screen(page, rows, columns):
    """Return x and y of places in the slice, by OHIF's rule: fit it, and centre it."""
    box = peers.wait_for(page.locator(VIEWPORT).bounding_box)
    scale = min(box["width"], box["height"]) / 48
    return (
        box["x"] + box["width"] / 2 + (np.asarray(columns) - 23.5) * scale,
        box["y"] + box["height"] / 2 + (np.asarray(rows) - 23.5) * scale,
    )


def shown_labels(page, colours):
    """Return for each voxel of the slice which of the colours tints its centre, from 1, or 0."""
    x, y = on_screen(page, *np.indices((48, 48)))
    screen = np.asarray(Image.open(BytesIO(page.screenshot())).convert("RGB"), float)
    tints, wanted = (
        one - one.mean(axis=-1, keepdims=True)
        for one in (screen[y.astype(int), x.astype(int)], np.array(colours, float))
    )
    strength = np.linalg.norm(tints, axis=-1)
    cosines = (
        tints
        @ (wanted / np.linalg.norm(wanted, axis=-1, keepdims=True)).T
        / (strength[..., None] + 1e-9)
    )
    labels = np.where(cosines.max(axis=-1) > 0.995, cosines.argmax(axis=-1) + 1, -1) * (
        strength > 8
    )
    # OHIF writes in the corners and along the edges.
    return labels[6:-6, 4:-4]


def wait_until_shown(page, labels, styles):
    colours = [style.colour for style in styles]
    expect(page.locator(VIEWPORT)).to_contain_text("(10/20)")
    expect(page.locator(VIEWPORT)).not_to_contain_text("2000")  # The scanner's window.
    peers.wait_for(lambda: np.array_equal(shown_labels(page, colours), labels[6:-6, 4:-4]))


def test_view_shows_lungs_compartments_and_numbers(lab, page, images):
    page.goto("/results/1")
    page.get_by_role("link", name="View", exact=True).click()
    lungs = lungs_of(images)[9]
    wait_until_shown(page, lungs, [REGION_STYLES["right"], REGION_STYLES["left"]])
    look(page, "lungs")

    page.goto("/results/1")
    page.get_by_role("link", name="View compartments").click()
    compartments = np.where(lungs > 0, 2, 0)
    compartments[14:20, 28:36] = 1
    wait_until_shown(page, compartments, [COMPARTMENT_STYLES[name] for name in ("hyper", "normo")])
    look(page, "compartments")

    page.get_by_text("Lung densitometry", exact=True).dblclick()
    [result], report = lab.results(), page.locator(VIEWPORT)
    expect(report).to_contain_text("Lung Densitometry Report")
    _, *groups = report.inner_text().split("Tracking Identifier: ")
    for group, name in zip(groups, ("right", "left", "both"), strict=False):
        title, *lines = group.splitlines()
        numbers = {
            key: value.split()[0]
            for key, _, value in (one.partition(": ") for one in lines)
            if value
        }
        region = result["regions"][name]
        assert title == REGION_STYLES[name].name
        for key, value in {
            "Volume": region["volume_mm3"],
            "Attenuation Coefficient": region["mean_hu"],
            "Hyper-inflated share": region["compartments"]["hyper"]["percent"],
        }.items():
            assert float(numbers[key]) == pytest.approx(value, abs=0.01)
    assert len(groups) == 4


def test_a_saved_edit_changes_the_volume_by_its_voxels_within_the_range(lab, page, images):
    page.goto("/results/1")
    page.get_by_role("link", name="Correct in OHIF").click()
    lungs = lungs_of(images)
    wait_until_shown(page, lungs[9], [REGION_STYLES["right"], REGION_STYLES["left"]])
    for tool, row, column in [("Eraser", 28, 15), ("Brush", 10, 15)]:
        page.click(f"[data-cy={tool}-btn]")
        radius = page.locator(f"[data-cy={tool.lower()}-radius] input")
        assert float(radius.get_attribute("min")) == 0.05
        radius.fill("1")
        radius.press("Enter")
        x, y = map(float, on_screen(page, row, column))
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 30, y, steps=3)
        page.mouse.up()
    page.click("[data-cy=segmentation-collapsed-more-btn-Labelmap]")
    look(page, "edited")
    page.get_by_role("menuitem", name="Export").click()
    page.get_by_role("menuitem", name="DICOM SEG").click()
    with page.expect_response(lambda one: one.request.method == "POST"):
        page.get_by_role("button", name="Save").click()

    [correction] = settled(lab)
    assert correction.state == "accepted", correction.outcome
    saved = segread(lab.home.archive.path(correction.sha256)).get_pixels_by_source_instance(
        [image.SOPInstanceUID for image in images],
        combine_segments=True,
        ignore_spatial_locations=True,
        assert_missing_frames_are_empty=True,
    )
    in_range = np.array([image.pixel_array for image in images]) != BONE
    added, erased = saved > lungs, saved < lungs
    assert (added & in_range).sum() < added.sum() < 100
    assert 0 < (added & in_range).sum() != erased.sum() > 0
    before, after = (
        row.report["regions"]["both"]["volume_mm3"] for row in lab.rows(tables.results)
    )
    change_voxels = (added & in_range).sum() - erased.sum()
    assert (after - before) / VOXEL_MM3 == pytest.approx(change_voxels, abs=1e-6)
    [case] = corrected_cases(lab.home)
    assert np.array_equal(case.read()[1].voxels, saved)

    page.goto("/results/1")
    expect(page.locator(".versions tbody tr")).to_contain_text([f"{after:.3f}", f"{before:.3f}"])
    page.locator(".versions a").last.click()
    wait_until_shown(page, lungs[9], [REGION_STYLES["right"], REGION_STYLES["left"]])
