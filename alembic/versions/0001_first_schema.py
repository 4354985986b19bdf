"""The first schema. Like every released migration, it never changes and imports no model."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MEASURES = ["organ_mm3", "volume_mm3", "dropped_percent", "mean_hu"] + [
    f"{compartment}_{unit}"
    for compartment in ("hyper", "normo", "hypo", "non", "poorly")
    for unit in ("mm3", "percent")
]
REGIONS = ("both", "right", "left")


def upgrade():
    create_received()
    create_results()
    create_outbox()
    create_view()


def required(name, kind):
    return sa.Column(name, kind, nullable=False)


def table(name, *columns, key=("id",), refers=None, unique=None, indexes=()):
    op.create_table(
        name,
        *([required("id", sa.Integer)] if key == ("id",) else []),
        *columns,
        sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"),
        *(
            sa.ForeignKeyConstraint([column], [f"{target}.id"], name=f"fk_{name}_{column}")
            for column, target in (refers or {}).items()
        ),
        *(sa.UniqueConstraint(*names, name=f"uq_{name}_{names[0]}") for names in unique or ()),
    )
    for names in indexes:
        op.create_index(f"ix_{name}_{names[0]}", name, names)


def create_received():
    table(
        "series",
        required("series_uid", sa.Text),
        required("study_uid", sa.Text),
        required("patient_id", sa.Text),
        required("modality", sa.Text),
        required("description", sa.Text),
        required("created_at", sa.DateTime),
        required("last_received_at", sa.DateTime),
        required("transfer", sa.Text),
        sa.Column("pending_step", sa.Text),
        required("revision", sa.Integer),
        required("failed_attempts", sa.Integer),
        unique=[["series_uid", "study_uid", "patient_id"]],
        indexes=[["study_uid"], ["pending_step"]],
    )
    table(
        "instances",
        required("series_id", sa.Integer),
        required("sop_instance_uid", sa.Text),
        required("sop_class_uid", sa.Text),
        required("transfer_syntax_uid", sa.Text),
        required("sha256", sa.Text),
        required("size_bytes", sa.BigInteger),
        required("arrival", sa.Text),
        required("sender", sa.Text),
        required("created_at", sa.DateTime),
        refers={"series_id": "series"},
        unique=[["series_id", "sop_instance_uid", "sha256"]],
    )


def create_results():
    table(
        "subjects",
        required("series_id", sa.Integer),
        required("place", sa.Integer),
        required("present", sa.Boolean),
        refers={"series_id": "series"},
        unique=[["series_id", "place"]],
    )
    table(
        "assignments",
        required("subject_id", sa.Integer),
        sa.Column("experiment", sa.Text),
        sa.Column("mouse_id", sa.Text),
        sa.Column("group_name", sa.Text),
        sa.Column("timepoint", sa.Integer),
        sa.Column("phase", sa.Text),
        sa.Column("author", sa.Text),
        sa.Column("reason", sa.Text),
        required("created_at", sa.DateTime),
        refers={"subject_id": "subjects"},
        indexes=[
            ["subject_id", "id"],
            ["mouse_id", "timepoint", "experiment"],
            ["experiment"],
            ["timepoint"],
        ],
    )
    table(
        "rulers",
        required("sha256", sa.Text),
        required("model_sha256", sa.Text),
        required("profile", sa.JSON),
        required("calibration_method", sa.Text),
        required("lungnode_version", sa.Text),
        unique=[["sha256"]],
    )
    table(
        "experiments",
        required("name", sa.Text),
        sa.Column("ruler_id", sa.Integer),
        key=("name",),
        refers={"ruler_id": "rulers"},
    )
    table(
        "results",
        required("subject_id", sa.Integer),
        required("assignment_id", sa.Integer),
        required("last_instance_id", sa.Integer),
        sa.Column("supersedes_id", sa.Integer),
        sa.Column("ruler_id", sa.Integer),
        required("status", sa.Text),
        sa.Column("calibration_slope", sa.Double),
        sa.Column("calibration_intercept", sa.Double),
        sa.Column("scan_date", sa.Date),
        sa.Column("scanner", sa.Text),
        required("created_at", sa.DateTime),
        required("report", sa.JSON),
        refers={
            "subject_id": "subjects",
            "assignment_id": "assignments",
            "last_instance_id": "instances",
            "supersedes_id": "results",
            "ruler_id": "rulers",
        },
        indexes=[["subject_id", "id"]],
    )
    table(
        "measurements",
        required("result_id", sa.Integer),
        required("region", sa.Text),
        *(sa.Column(name, sa.Double) for name in MEASURES),
        key=("result_id", "region"),
        refers={"result_id": "results"},
    )
    table(
        "decisions",
        required("subject_id", sa.Integer),
        required("result_id", sa.Integer),
        required("decision", sa.Text),
        required("author", sa.Text),
        sa.Column("reason", sa.Text),
        required("created_at", sa.DateTime),
        refers={"subject_id": "subjects", "result_id": "results"},
        indexes=[["subject_id", "id"]],
    )


def create_outbox():
    table(
        "result_files",
        required("result_id", sa.Integer),
        required("kind", sa.Text),
        required("sha256", sa.Text),
        sa.Column("sop_class_uid", sa.Text),
        sa.Column("sop_instance_uid", sa.Text),
        sa.Column("series_uid", sa.Text),
        refers={"result_id": "results"},
        unique=[["result_id", "kind"], ["sop_instance_uid"]],
    )
    table(
        "deliveries",
        required("file_id", sa.Integer),
        required("destination", sa.Text),
        required("state", sa.Text),
        required("attempts", sa.Integer),
        required("due_at", sa.DateTime),
        sa.Column("last_attempt_at", sa.DateTime),
        sa.Column("last_outcome", sa.Text),
        refers={"file_id": "result_files"},
        unique=[["file_id", "destination"]],
        indexes=[["state", "destination", "due_at"]],
    )


def create_view():
    # SQLite has known the standard spelling only since 3.39.
    same_as = "IS" if op.get_bind().dialect.name == "sqlite" else "IS NOT DISTINCT FROM"

    def newest(name, subject_id):
        return f"(SELECT max(id) FROM {name} WHERE subject_id = {subject_id})"

    rivals = f"""(
        SELECT count(*) FROM assignments b
        WHERE b.mouse_id = a.mouse_id AND b.timepoint = a.timepoint
          AND b.experiment {same_as} a.experiment AND b.phase {same_as} a.phase
          AND b.subject_id <> a.subject_id AND b.id = {newest("assignments", "b.subject_id")}
          AND (SELECT present FROM subjects WHERE id = b.subject_id)
          AND (SELECT status FROM results WHERE id = {newest("results", "b.subject_id")})
              <> 'failed'
          AND NOT EXISTS (SELECT 1 FROM decisions
              WHERE id = {newest("decisions", "b.subject_id")} AND decision = 'excluded'))"""
    numbers = ", ".join(
        f"m_{region}.{name} AS {region}_{name}" for region in REGIONS for name in MEASURES
    )
    number_joins = " ".join(
        f"LEFT JOIN measurements m_{region}"
        f" ON m_{region}.result_id = r.id AND m_{region}.region = '{region}'"
        for region in REGIONS
    )
    op.execute(f"""
        CREATE VIEW current_results AS
        SELECT r.id AS result_id, s.id AS subject_id, s.series_id, a.timepoint,
               a.experiment, a.mouse_id, a.group_name, a.phase,
               r.status, d.decision, d.author AS decided_by, d.reason AS decision_reason,
               CASE WHEN (d.decision = 'accepted' OR d.decision IS NULL AND r.status = 'ok')
                     AND a.mouse_id IS NOT NULL AND a.timepoint IS NOT NULL
                     AND a.phase IS NOT NULL AND r.ruler_id = e.ruler_id
                     AND series.pending_step IS NULL AND {rivals} = 0
                    THEN 1 ELSE 0 END AS poolable,
               {rivals} AS rivals,
               CASE WHEN r.ruler_id = e.ruler_id THEN 1 ELSE 0 END AS on_ruler,
               CASE WHEN series.pending_step IS NULL THEN 0 ELSE 1 END AS pending,
               r.ruler_id, s.place,
               rulers.model_sha256, rulers.lungnode_version, rulers.calibration_method,
               r.calibration_slope, r.calibration_intercept,
               series.patient_id, series.study_uid, series.series_uid, r.scanner,
               r.scan_date, r.created_at AS analysed_at,
               {numbers}
        FROM assignments a
        JOIN subjects s ON s.id = a.subject_id
        JOIN series ON series.id = s.series_id
        JOIN results r ON r.id = {newest("results", "s.id")}
        LEFT JOIN decisions d ON d.id = {newest("decisions", "s.id")}
             AND (d.decision = 'excluded' OR d.result_id = r.id)
        LEFT JOIN rulers ON rulers.id = r.ruler_id
        LEFT JOIN experiments e ON e.name = a.experiment
        {number_joins}
        WHERE s.present AND a.id = {newest("assignments", "a.subject_id")}
    """)
