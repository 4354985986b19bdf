import numpy as np
import pytest

from dicomnode.errors import NodeError
from dicomnode.formats.nifti import write_labels
from dicomnode.validation.agreement import Agreement
from dicomnode.validation.cases import read_cases
from dicomnode.validation.earlier import read_earlier
from inference.volume import Volume

HEADING = "image,labels,subject,timepoint,phase"


def test_a_model_is_scored_by_side_view_and_day(table, mice, lungnode, rows, tmp_path):
    grid = mice[32].scan.grid
    write_labels(
        Volume((mice[32].lungs.voxels > 0) * np.uint8(255), grid), table.folder / "whole.nii"
    )
    write_labels(Volume(np.zeros(grid.shape, np.int16), grid), table.folder / "blank.nii")
    cases = table(
        HEADING,
        "31.nii,31-labels.nii.gz,<b>,7,P02",
        "32.nii,whole.nii,=1+1,D14,expiration",
        "blank.nii,whole.nii,007,14,expiration",
    )
    earlier = table("Mouse;Day;Volume (mm3)", "<b>;7;400,5", name="earlier.csv")
    lungnode("evaluate", cases, "--out", tmp_path / "out", "--earlier", earlier)

    sided, whole, failed = rows(tmp_path / "out" / "metrics.csv")
    for column in ("dice_right", "dice_left", "dice_both", "axial_dice_left", "sagittal_dice_both"):
        assert 0.9 < float(sided[column]) < 1
    assert len({sided[f"{view}dice_both"] for view in ("", "axial_", "coronal_", "sagittal_")}) == 4
    # The labelled heart includes its blurred rim, and the found core does not.
    assert abs(float(sided["heart_error_hu"])) < 20
    assert float(whole["dice_both"]) > 0.93
    assert whole["dice_left"] == whole["slope_error_percent"] == ""
    assert (whole["subject"], failed["subject"]) == ("'=1+1", "007")
    assert (failed["status"], float(failed["dice_both"])) == ("failed", 0)
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for text in ("&lt;b&gt;", "Day 14, expiration", "Agreement with earlier", "image/jpeg"):
        assert text in report


def test_given_masks_give_the_errors_worked_by_hand(table, mice, lungnode, rows, tmp_path):
    lungs = mice[31].lungs
    right, left = (np.count_nonzero(lungs.voxels == side) for side in (1, 2))
    cut = lungs.voxels.copy()
    cut.flat[np.flatnonzero(cut == 2)[:1000]] = 0
    write_labels(Volume(cut, lungs.grid), table.folder / "cut.nii")
    write_labels(
        Volume(np.array([0, 2, 1], np.uint8)[cut], lungs.grid), table.folder / "swapped.nii"
    )
    names = ("31-labels.nii.gz", "cut.nii", "swapped.nii")
    cases = table("image,labels,subject,Old tool", *(f"31.nii,{names[0]},a,{one}" for one in names))
    lungnode("evaluate", cases, "--out", tmp_path, "--masks", "old tool")

    same, smaller, swapped = rows(tmp_path / "metrics.csv")
    assert [
        float(same[name]) for name in ("dice_both", "hausdorff_mm_left", "non_error_points_both")
    ] == [1, 0, 0]
    assert float(smaller["dice_right"]) == 1
    assert float(smaller["dice_left"]) == pytest.approx(2 * (left - 1000) / (2 * left - 1000))
    assert float(smaller["organ_error_percent_both"]) == pytest.approx(-1e5 / (right + left))
    assert "swapped" in swapped["remarks"]


def test_an_unreadable_case_is_named_and_the_rest_are_kept(table, lungnode, rows, tmp_path):
    cases = table(HEADING, "31.nii,32.nii,a", "32.nii,32-labels.nii.gz,b")
    output = lungnode("evaluate", cases, "--out", tmp_path, "--no-views", exit_code=1)
    assert "Row 2 (a): unreadable. The labels hold the values" in output
    assert [row["status"] for row in rows(tmp_path / "metrics.csv")] == ["unreadable", "ok"]


def test_a_table_as_people_save_it_gives_the_same_cases(table):
    clean = read_cases(table("", "", HEADING, "31.nii,31-labels.nii.gz,M1,14,expiration"))
    messy = table(
        "\ufeffOur scans",
        "",
        "Mouse ID; IMAGE ;Label;Day;Phase;",
        "M1;.\\31.nii;31-labels.nii.gz;D14;P02;",
        ";;;;",
    )
    assert read_cases(messy) == clean


def test_every_faulty_row_is_named_at_once(table):
    cases = table(HEADING, "gone.nii,31.nii,a", "31.nii,,a", "31.nii,31.nii,a,week two")
    with pytest.raises(
        NodeError, match=r"(?s)Row 2.*not exist.*Row 3.*labels cell.*Row 4.*timepoint"
    ):
        read_cases(cases)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["subject,volume_mm3", "a,400"], "not the only one"),
        (["subject;day;volume_mm3", "a;7;1,200"], "thousands"),
        (["subject,day,volume_mm3", "a,7,many"], "not a number"),
        (["subject,day,size", "a,7,400"], "no number for any"),
    ],
)
def test_earlier_numbers_that_are_unclear_are_refused(table, lines, reason):
    cases = read_cases(table(HEADING, "31.nii,31.nii,a,7", "32.nii,32.nii,A,14"))
    with pytest.raises(NodeError, match=reason):
        read_earlier(table(*lines, name="earlier.csv"), cases)


@pytest.mark.parametrize("spelling", ["1388.25", "1388,25", "1,388.25", "1.388,25", "1 388,25"])
def test_earlier_numbers_are_read_however_they_are_spelt(table, spelling):
    cases = read_cases(table(HEADING, "31.nii,31.nii,a,7,n/a"))
    earlier = table("subject;day;volume_mm3;mean_hu", f"a;7.0;{spelling};NaN", name="earlier.csv")
    assert read_earlier(earlier, cases) == {2: {("both", "volume_mm3"): 1388.25}}


def test_limits_of_agreement_by_hand():
    found = Agreement("", "", np.array([2.0, 4, 6]), np.array([1.0, 2, 3]))
    assert (found.bias, *found.limits, found.r_squared) == pytest.approx((2, 0.04, 3.96, 1))
