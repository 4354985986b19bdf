import csv
import io
import json
import re

import numpy as np
import pytest
from openpyxl import load_workbook
from PIL import Image

from dicomnode.objects.vocabulary import COMPARTMENT_STYLES
from dicomnode.studies.measures import BY_KEY
from dicomnode.web.schemas import ListedResult
from storage import tables
from tests.node.reports import groups_of
from tests.node.test_studies import scan
from tests.peers import wait_for


def test_sr_sql_api_cli_and_exports_give_the_same_numbers(lab, pacs):
    lab.start(forward=[pacs.address])
    lab.send(scan(SeriesDescription="P01", darker=90) + scan())
    lab.results()
    wait_for(lambda: len(pacs.reports) == 2)
    served = lab.http("GET", "/api/results").json()
    assert served == json.loads(lab.cli("results", "--format", "json").stdout)
    assert lab.http("GET", "/api/results/2").json() == served[0]
    assert ListedResult.model_validate(served[0]).phase == "expiration"

    with lab.home.database.read() as connection:
        sql = connection.exec_driver_sql
        view = sql("SELECT * FROM current_results WHERE result_id = 2").one()._asdict()
        view |= sql("SELECT * FROM current_pairs WHERE poolable = 1").one()._asdict()
        bins = sql("SELECT from_hu, voxels FROM histograms WHERE result_id = 2 AND region = 'left'")
        starts_hu, voxels = zip(*sorted(bins), strict=True)
    line = next(csv.DictReader(io.StringIO(lab.cli("results", "--format", "csv").stdout)))
    choice = {"experiment": "BLM-07", "region": "left"}
    tidy, book = (
        lab.http("GET", "/api/export", params=choice | {"format": f}) for f in ("csv", "xlsx")
    )
    tidy = {
        row["measure"]: row["value"]
        for row in csv.DictReader(io.StringIO(tidy.text))
        if row["region"] == "left" and row["phase"] != "inspiration"
    }
    book, in_report = (
        load_workbook(io.BytesIO(book.content)),
        groups_of(pacs.reports[1])["Left lung"],
    )
    # In the SR's order.
    first = ("volume_mm3", "mean_hu", "organ_mm3", "dropped_percent")
    names = dict.fromkeys([*first, *tables.MEASURES, *tables.PAIR_MEASURES])
    for name, from_report in zip(names, in_report.values(), strict=True):
        found = [line[f"left_{name}"], tidy[name], book[name]["B3"].value, from_report]
        assert list(map(float, found)) == pytest.approx([view[f"left_{name}"]] * 4, rel=1e-9), name
    page = lab.http("GET", "/results/2").text
    assert all(
        f">{view[f'left_{k}']:.{BY_KEY[k].decimals}f}<".replace("-", "−") in page for k in names
    )

    assert list(voxels) == served[0]["regions"]["left"]["histogram"]["voxels"]
    assert starts_hu == tuple(range(-1040, 121, 10))
    texts = [item.value for item in pacs.reports[1].iterall() if item.keyword == "TextValue"]
    assert f"Voxels per 10 HU from -1040 HU: {' '.join(map(str, voxels))}" in texts


def test_the_gallery_tells_nothing_of_whose_a_scan_is(lab):
    lab.start()
    study = {"StudyInstanceUID": "2.25.1"}
    lab.send(scan("sick-1", **study) + scan("well-1", StudyDescription="Day 7", **study))
    lab.results()
    lab.cli("assign", 1, "--group", "bleomycin")
    first, second = lab.results()
    assert "sick-1" in first["flags"][0]
    page = lab.http("GET", "/review").text
    assert page.count("only its own page can show") == page.count("acceptable&#34;: false") == 2
    assert lab.http("GET", "/assign").text.count("also came under PatientID") == 2
    assert not re.search("sick|well|bleomycin", page)
    pictures = {
        lab.http("GET", f"/results/{one['result_id']}/panels.jpg").content
        for one in (first, second)
    }
    assert [Image.open(io.BytesIO(one)).size for one in pictures] == [(1220, 810)]


def test_a_slice_shows_the_lungs_where_they_are(lab):
    lab.start()
    lab.send(scan())
    lab.results()

    def aerated(path):
        pixels = np.array(
            Image.open(io.BytesIO(lab.http("GET", f"/results/1/{path}").content)), int
        )
        return pixels[..., 2] - pixels[..., 0] > COMPARTMENT_STYLES["normo"].colour[2] / 3

    middle = aerated("axial/120.jpg?compartments=true")
    assert middle[:, :270].sum() / middle[:, 270:].sum() == pytest.approx(2, rel=0.1)
    assert not aerated("axial/5.jpg?compartments=true").any()
    assert not aerated("axial/120.jpg").any()


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/results/9", 400, "There is no result 9"),
        ("/results/9/axial/1.jpg", 400, "There is no result 9"),
        ("/results?timepoint=soon", 422, "is not a timepoint"),
        ("/study?experiment=<i>", 400, "no experiment &#39;&lt;i&gt;&#39;"),
        ("/study", 422, "experiment: Field required"),
        ("/api/comparison?experiment=x", 400, "no experiment 'x'"),
        ("/api/bundles/abc", 404, "No frozen study"),
    ],
)
def test_a_refusal_names_its_cause(lab, path, status, cause):
    lab.start()
    answer = lab.http("GET", path)
    assert (answer.status_code, cause in answer.text) == (status, True)


def test_an_empty_home_has_every_page_and_describes_its_api(lab):
    lab.start()
    for path in re.findall(r'<a href="(/\w*)"', lab.http("GET", "/").text):
        assert lab.http("GET", path).status_code == 200
    described = lab.http("GET", "/api/openapi.json").json()
    assert "post" in described["paths"]["/api/results/{result_id}/decision"]
    assert "poolable" in described["components"]["schemas"]["ListedResult"]["properties"]
