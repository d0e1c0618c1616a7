"""Lists that say yes, no or "only these dtypes", as people type them."""

import pytest
import torch

import torchtap
from commands import ROOT, cli
from torchtap import catalog

pytestmark = [
    pytest.mark.filterwarnings("error::torchtap.catalog.CatalogWarning"),
    pytest.mark.filterwarnings("ignore:the trace is of torch"),
]
GOLDEN = ROOT / "tests/golden/catalog-v1.snapshot"


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    """Gives the dtypes with which each operator of one program is missing from a list."""
    small, path = catalog.load(GOLDEN), tmp_path_factory.mktemp("lists") / "ops.txt"
    x = torch.ones(2, 2)
    matrices = [x, x.half(), x.double()]
    with torchtap.record() as trace:
        for matrix in matrices:
            matrix.mm(matrix)
        x.relu()

    def find(content):
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        backend = path if isinstance(content, str) else content
        missing = catalog.coverage(trace, backend, catalog=small).missing
        return {gap.op.removeprefix("aten::"): set(gap.dtypes) for gap in missing}

    return find


MARKS = [
    ("yes", "no"),
    ("Y", "N"),
    ("TRUE", "FALSE"),
    ("1", "0"),
    ("1.0", "0.0"),
    ("✅", "❌"),
    ("✔️", "✖️"),
    ("✓", "-"),
    (":white_check_mark:", ":x:"),
    ("[x]", "[ ]"),
    ("supported", "not supported"),
    ("**Done**", "Not yet."),
    ("yes (since 2.1)", "no (see the tracker)"),
    ("implemented", "TODO"),
]


@pytest.mark.parametrize(("yes", "no"), MARKS)
@pytest.mark.parametrize(
    "form",
    [
        "op,supported\nmm,{yes}\nrelu,{no}\n",
        "Status;Op name\n{yes};mm\n{no};relu\n",
        "| # | Operator | Supported? |\n|---|---|:-:|\n| 1 | `mm` | {yes} |\n| 2 | relu | {no} |\n",
        "op,unsupported\nmm,{no}\nrelu,{yes}\n",
        "mm,{yes}\nrelu,{no}\n",
        "{yes}\tmm\n{no}\trelu\n",
        "op     supported\nmm     {yes}\nrelu   {no}\n",
    ],
)
def test_a_mark_means_the_same_in_every_form(lacking, form, yes, no):
    assert lacking(form.format(yes=yes, no=no)).keys() == {"relu"}


@pytest.mark.parametrize(
    "content",
    [
        "op,supported\nmm,x\nrelu,\n",
        "op,is_supported,note\nmm,yes,fast\nrelu\n",
        "op,note,supported\nmm,see #12,yes\nrelu,,no\n",
        "op,note\nmm,-\nrelu,not supported\n",
        "op,supported,status\nmm,yes,beta\nrelu,no,stable\n",
        "- [x] mm\n- [ ] relu\n",
        "1. [X] `aten::mm`\n2. [ ] [relu](https://example.org/relu)\n",
        "-[x] zeros, mm\n-[ ] t, relu\n",
        "✅ mm\n❌ relu\n",
        "mm\nrelu ❌\n",
        "mm\n~~relu~~\n",
        "mm\nrelu (TODO)\n",
        "mm\nrelu - not yet implemented\n",
        "mm: yes\nrelu:no\n",
        '{"mm": true, "relu": false}',
        '{\n  "aten::mm": true,\n  "aten::relu": false\n}',
        "mm 12\nt, 0\nzeros, 3",
        "## Supported\n- mm\n\n## Not supported\n### Activations\n- relu\n",
        "## Unsupported operators (1)\n- relu\n## Matrices\n- mm\n",
        "Unsupported ops:\nrelu\n\nSupported ops:\nmm\n",
        "Not supported: t,\n  relu\nmm\n",
        "## TODO\n- [x] mm\n- [ ] relu\n",
        "| op | done |\n|-|-|\n| mm | yes |\n\n| done | op |\n|-|-|\n| no | relu |\n",
        "| op | note |\n|-|-|\n| mm | |\n\n| Unsupported ops | reason |\n|-|-|\n| relu | time |\n",
        "supported:\n  mm: true\n  relu: false\n",
        "supported:\n- mm\n- relu: no\n",
        "supported:\n  mm: {kernel: my_mm}\n  relu: {supported: false}\n",
        "mm\nrelu\nrelu.default no\n",
        {"mm": print, "relu": False},
    ],
)
def test_every_way_of_saying_no_is_a_no(lacking, content):
    assert lacking(content).keys() == {"relu"}


@pytest.mark.parametrize(
    "content",
    [
        "mm float32 float16\nrelu\n",
        "mm: torch.float32, torch.half\nrelu\n",
        "mm (fp32/fp16 only)\nrelu\n",
        "mm(f32, f16)\nrelu [float]\n",
        "mm [at::kFloat, at::kHalf]\nrelu\n",
        "mm,float32\nmm,float16\nrelu\n",
        "op,dtypes\nmm,float32,float16\nrelu,\n",
        'op,Data types,note\nmm,"FP32, FP16",\nrelu,all,\n',
        "op,supported\nmm,fp32|fp16\nrelu,yes\n",
        "op,supported,note\nmm,yes,float and half only\nrelu,yes,takes long\n",
        "op,dtype,supported\nmm,f64,no\nmm,f32,yes\nmm,f16,yes\nrelu,f32,yes\n",
        "| op | FP32 | FP16 | FP64 |\n|-|-|-|-|\n| mm | ✅ | ✅ | ❌ |\n| relu | ✅ | | |\n",
        "supported:\n- mm: [float32, float16]\n- relu\n",
        "supported:\n  mm: {dtypes: [float32, float16]}\n  relu:\n",
        {torch.ops.aten.mm.default: {torch.float32, torch.float16}, "relu": torch.float32},
    ],
)
def test_every_way_of_limiting_dtypes_means_the_same(lacking, content):
    assert lacking(content) == {"mm": {"float64"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("op,supported\nmm,yes\nrelu,partly\n", "line 3: 'partly' in the column 'supported'"),
        ("op,status\nmm,WAHR\n", "line 2: 'WAHR' .* neither yes nor no"),
        ("op,supported\nmm,yes\nrelu,no broadcasting\n", "line 3: .* neither yes nor no"),
        ("op,supported\nmm,✓\nrelu,x\n", "line 3: 'x' could mean yes or no"),
        ("op,NPU\nmm,✅\nrelu,❌\n", "line 3: .* column 'NPU' .* head the column"),
        ("op,fwd support,bwd support\nmm,yes,no\n", "line 2: 'mm' is marked both yes and no"),
        ("- [x] mm\n- relu\n", "line 2: this operator has no mark"),
        ("mm\nrelu, t (TODO)\n", "line 2: cannot tell whether the no on this line is for 'relu'"),
        ("+ mm\n- relu\n", "line 2: .* could be a bullet or a no"),
        ("op,supported since\nmm,2.1\nrelu,\n", "line 2: '2.1' .* neither yes nor no"),
        ("mm,x\nrelu,\n", "line 2: this operator has no mark"),
        ("mm\nrelu is not supported on v2\n", "line 2: cannot tell from"),
        ("op   missing\nrelu yes\n", "line 2: 'relu' is marked yes, but stands below"),
        ("mm yes\nrelu yes\nmm no\n", "line 3: 'mm' is marked no, but the opposite on line 1"),
        ("op,dtypes\nmm,flaot32\n", "line 2: 'flaot32' .* is not a list of dtypes"),
        ("op,unsupported dtypes\nmm,float64\n", "line 2: .* list the dtypes that are supported"),
    ],
)
def test_a_cell_that_is_neither_yes_nor_no_is_an_error_with_its_line(lacking, content, message):
    with pytest.raises(catalog.CatalogError, match=message):
        lacking(content)


@pytest.mark.parametrize(
    ("content", "missing", "message"),
    [
        ("mm\nrelu  # not supported\n", {"relu"}, "line 2: 'relu' counts as unsupported"),
        ("# TODO\nrelu\n# matrices\nmm\n", {"relu"}, "line 1: the operators below 'TODO'"),
        ("mm\nrelu # unsupported before v2\n", set(), "line 2: 'relu' counts as supported"),
        ("mm, no float64\nrelu\n", set(), "line 1: 'mm' counts as supported, despite"),
        ("mm float32 flaot16\nrelu\n", set(), "line 1: 'mm' counts as supported, despite"),
        ("op,fertig\nmm,ja\nrelu,nein\n", set(), "line 1: the column 'fertig' is not read"),
        ("mm relu rleu\n", set(), "line 1: .* no operator 'rleu'"),
    ],
)
def test_a_doubtful_remark_is_reported_with_how_it_was_read(lacking, content, missing, message):
    with pytest.warns(catalog.CatalogWarning, match=message):
        assert lacking(content).keys() == missing


def test_the_csv_of_ops_is_a_list_whatever_its_columns_say(lacking):
    assert lacking(cli("ops", "--snapshot", GOLDEN, "mm", "--format", "csv").stdout).keys() == {
        "relu"
    }


def test_indices_and_results_do_not_count_as_a_calls_dtypes():
    x, index = torch.ones(2), torch.tensor([0])
    with torchtap.record() as trace:
        x.index_select(0, index), index.index_select(0, index), x.eq(x), torch.zeros(1, dtype=bool)
    supported = dict.fromkeys(["index_select", "eq", "zeros"], torch.float32)
    missing = catalog.coverage(trace, supported).missing
    assert [(gap.op, gap.calls, gap.dtypes) for gap in missing] == [
        ("aten::index_select", 1, {"int64": 1}),
        ("aten::zeros", 1, {"bool": 1}),
    ]
