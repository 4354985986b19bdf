"""Which profile, model and identity a header gets."""

from io import BytesIO
from pathlib import Path

import pytest
from pydantic import ValidationError
from pydicom import Dataset, dcmread

from dicomnode import model_choice
from dicomnode.errors import NodeError
from dicomnode.home import Home
from dicomnode.privacy import redactor
from dicomnode.profile_choice import choose_profile
from dicomnode.settings import load_settings
from dicomnode.studies import Naming, identify, identity_doubts
from dicomnode.studies.rules import Rule
from inference.card import SHIPPED_MODELS, open_model
from inference.profile import load_profile
from inference.results import AnalysisError
from tests.people.phantom import BORN, HUMAN, NAME

MOUSE = load_profile("mouse")
RAT = load_profile(str(Path(__file__).parents[2] / "deploy" / "rat.toml"))


def dataset(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def header(pixel_mm=0.7, side=512, species="", **more):
    size = {"Rows": side, "Columns": side, "PixelSpacing": [pixel_mm] * 2}
    return dataset(**size, PatientSpeciesDescription=species, **more)


def coded(value, meaning):
    return {"PatientSpeciesCodeSequence": [dataset(CodeValue=value, CodeMeaning=meaning)]}


def enhanced():
    groups = dataset(PixelMeasuresSequence=[dataset(PixelSpacing=[0.7, 0.7])])
    return dataset(Rows=512, Columns=512, SharedFunctionalGroupsSequence=[groups])


def with_decimal_comma():
    header().save_as(file := BytesIO(), implicit_vr=True, little_endian=True)
    return dcmread(BytesIO(file.getvalue().replace(b"0.7", b"0,7")), force=True)


@pytest.mark.parametrize(
    ("scan", "given", "chosen"),
    [
        (header(), None, HUMAN),
        (header(species="Homo sapiens"), None, HUMAN),
        (header(species="unknown"), None, HUMAN),
        (header(**coded("337915000", "Mensch")), None, HUMAN),
        (header(0.17, 2048), None, HUMAN),
        (enhanced(), None, HUMAN),
        (with_decimal_comma(), None, HUMAN),
        (header(0.3), None, HUMAN),
        (header(0.3, 256), None, MOUSE),
        (header(0.3, species="Mus musculus"), None, MOUSE),
        (header(0.05), None, MOUSE),
        (header(0.2, 1024), None, MOUSE),
        (header(0.05, species="C57BL/6J"), None, MOUSE),
        (header(0.05, species="Rat"), MOUSE, MOUSE),
        (header(0.5), RAT, RAT),
        (Dataset(), None, MOUSE),
    ],
)
def test_species_and_size_choose_the_profile(scan, given, chosen):
    assert choose_profile(scan, given, "the test") == chosen


@pytest.mark.parametrize(
    ("scan", "given", "reason"),
    [
        (header(), MOUSE, "a person's size: its slices are 358 mm wide.*asks for the mouse"),
        (header(), RAT, "a person's size.*asks for the rat"),
        (header(0.05), HUMAN, "too small for a person's chest"),
        (header(0.05, species="human"), None, "too small for a person's chest"),
        (header(0.05, species="human"), MOUSE, "says that the scan is of a person"),
        (header(species="Mus musculus"), HUMAN, "species 'Mus musculus'"),
        (header(species="human", **coded("447612001", "Mus musculus")), None, "'Mus musculus'"),
        (header(species="Sus scrofa"), None, "no profile ships"),
        (header(0.1, species="Rattus norvegicus"), None, "no profile ships"),
    ],
)
def test_a_contradiction_fails_by_name(scan, given, reason):
    with pytest.raises(AnalysisError, match=reason):
        choose_profile(scan, given, "the test")


@pytest.mark.parametrize(
    ("description", "day", "phase"),
    [
        ("Chest INSP 1.0 B31f day 7", 7, "inspiration"),
        ("TLC", None, "inspiration"),
        ("10015_EXP_STD", None, "expiration"),
        ("P01 thorax D12", None, None),
        ("insp and exp", None, None),
    ],
)
def test_a_clinics_words_are_read_as_a_clinic_means_them(description, day, phase):
    identity = identify(header(SeriesDescription=description))
    assert (identity.timepoint, identity.phase) == (day, phase)


def test_a_name_is_no_id_and_the_rules_for_mice_pass_people_by():
    naming = Naming([Rule(source="PatientName", field="mouse")], f"/scans/./{NAME} day 7-14")
    person = header(PatientName=NAME)
    assert identify(header(0.05, PatientName=NAME), naming).mouse_id == NAME
    assert identify(person, naming).mouse_id is None
    assert identify(header(species="mouse", PatientName=NAME), naming).mouse_id is None
    assert identity_doubts(person, naming)["timepoint"].endswith("follows from folder.")
    for source in ("PatientName", "PatientBirthDate", "(0010,0010)", "OtherPatientNames"):
        with pytest.raises(ValidationError, match="may not read"):
            Rule(source=source, field="mouse", people=True)


def test_quoted_text_loses_names_and_birth_dates_but_not_pseudonyms():
    redact = redactor(header(PatientName=NAME, PatientBirthDate=BORN, PatientID="S01"))
    assert redact("In ZYXWELL_QUILLON.11.03.1947.IMA of S01") == "In …_….….IMA of S01"
    assert redactor(header(PatientName="Lung-7", PatientID="Lung-7"))("Lung-7") == "Lung-7"


def test_a_model_is_used_only_for_its_own_species(lab):
    shipped = {name: open_model(SHIPPED_MODELS / name) for name in ("mouse", "human")}
    own = open_model(lab.model)
    assert model_choice.active_models(lab.home) == [(MOUSE, own), (HUMAN, shipped["human"])]
    (lab.path / "lungnode.toml").write_text("")
    with Home(lab.path, load_settings(lab.path)) as home:
        for model in (own, shipped["human"]):
            model_choice.activate(home, model)
        assert model_choice.active_models(home) == [(MOUSE, own), (HUMAN, shipped["human"])]
    with (
        Home(lab.path, load_settings(lab.path, profile="human", model=lab.model)) as home,
        pytest.raises(NodeError, match="for the mouse profile, not for human"),
    ):
        model_choice.active_models(home)


def test_weights_are_read_again_only_once_they_change(lab, monkeypatch):
    first, opened = model_choice.active_model(lab.home, MOUSE), []
    model_choice.active_model(lab.home, MOUSE)
    monkeypatch.setattr(model_choice, "open_model", lambda at: opened.append(at) or open_model(at))
    assert (model_choice.active_model(lab.home, MOUSE), opened) == (first, [])
    (lab.model / "axial.npz").write_bytes(b"other")
    assert model_choice.active_model(lab.home, MOUSE) != first
