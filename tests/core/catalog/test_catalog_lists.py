"""Lists and label files, as people type them."""

import pytest

from commands import ROOT
from torchtap import catalog

PLAIN = "aten::add.Tensor\naten::mm.default\naten::relu\n"
LISTED = {"aten::add.Tensor", "aten::mm", "aten::relu"}

pytestmark = pytest.mark.filterwarnings("error::torchtap.catalog.CatalogWarning")


@pytest.fixture(scope="module")
def small():
    return catalog.load(ROOT / "tests/golden/catalog-v1.snapshot")


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "typed.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def listed(small, path):
    return {op.name for op in small} - {op.name for op in small.select(missing=path)}


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "aten.add.Tensor\ntorch.ops.aten.mm.default\nrelu",
        "# ours\n\n  add.Tensor  # since v2\n// more\nmm.default\n\nrelu#done\n",
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.encode("utf-16"),
        ("# caf\xe9\n" + PLAIN).encode("cp1252"),
        "Operator\n" + PLAIN,
        "op,zeros\n" + PLAIN,
        "Supported ops:\n- add.Tensor\n- mm.default\n* relu\xa0\n",
        PLAIN.replace("\n", ";\n"),
        "add.Tensor; mm.default; relu",
        "add.Tensor mm.default relu",
        "[\n  \"aten::add.Tensor\",\n  'mm.default',\n  torch.ops.aten.relu.default,\n]\n",
        '["add.Tensor", "mm.default", "relu"]',
        "sep=;\nOur backend, 2026;;\n;;\nid;op name;note\n1;add.Tensor;t\n2;mm.default;\n3;relu;\n",
        "op,overload,supported\nadd,Tensor,yes\nmm,default,TRUE\nrelu,,1\nt,default,No\n",
        "| op | note |\n| --- | --- |\n| `add.Tensor` | t |\n| mm.default | |\n| relu | x |\n",
        "add.Tensor\tfloat only\nmm.default (slow)\nrelu works well\n",
        "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor\n"
        "aten::mm(Tensor self, Tensor mat2) -> Tensor\nrelu(Tensor self) -> Tensor\n",
        "backend: XLA\nsupported:\n  - add.Tensor # x\n  - mm\nautograd:\n- relu\n",
        "\ufeffsupported: [add.Tensor, 'aten::mm', relu]\r\nsymint: [t]\r\n",
        "supported:\n\t- aten::add.Tensor\n\t- mm\n\t- relu\nautograd:\n",
    ],
)
def test_every_way_of_writing_a_list_means_the_same(small, file, content):
    assert listed(small, file(content)) == LISTED


def test_a_bare_name_is_every_overload_unless_the_list_tells_them_apart(small, file):
    assert listed(small, file("heaviside")) == {"aten::heaviside", "aten::heaviside.out"}
    assert listed(small, file("mm\nmm.out")) == {"aten::mm", "aten::mm.out"}
    assert len(listed(small, file("add\nadd.out"))) == len(small.select("add")) > 2


@pytest.mark.parametrize(
    ("content", "line"),
    [("aten::rleu\nmm\n", 1), ("op\n\n# x\nmm\nrleu\n", 5), ("supported:\n- mm\n- rleu\n", 3)],
)
def test_an_unknown_name_gets_its_line_and_the_nearest(small, file, content, line):
    with pytest.warns(
        catalog.CatalogWarning, match=f"line {line}: .*rleu'; the nearest is aten::relu"
    ):
        assert "aten::mm" in listed(small, file(content))


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "names no operator"),
        ("# nothing\nop\n", "names no operator"),
        ("rleu\n", "line 1: .* the nearest is aten::relu"),
        (b"PK\x03\x04\x00\x00", "is not text"),
        ("supported:\n- mm\n - [\nx: ]]", "line 4: this is not valid YAML"),
        ("supported:\n- mm\n- {a: b}\n", "line 3: a name is expected"),
        ("backend: XLA\n", "no `supported:`"),
        ("supported: " + "[" * 5000, "not valid YAML"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_unusable_list_is_refused(small, file, content, phrase):
    with pytest.raises(catalog.CatalogError, match=phrase):
        listed(small, file(content))


def labels(small, path):
    return {op.op: op.label for op in small.select(labels=path) if op.label}


@pytest.mark.parametrize(
    "content",
    [
        "add, primitive pointwise\nt, view/reshape\n",
        "\ufeffname;label\r\n\r\naten::add ; primitive pointwise\r\naten.t;view/reshape;\r\n",
        '# mine\n"torch.ops.aten.add","primitive pointwise"\nt,view/reshape # for now\n',
        "Label\tOp\nprimitive pointwise\tadd\nview/reshape\tt\n",
        "add: primitive pointwise\nt view/reshape\n",
    ],
)
def test_every_way_of_writing_labels_means_the_same(small, file, content):
    assert labels(small, file(content)) == {
        "aten::add": "primitive pointwise",
        "aten::t": "view/reshape",
    }


def test_an_overloads_label_comes_before_that_of_its_name(small, file):
    found = small.select("mm", labels=file("mm.out, out\nmm, any\n"))
    assert {op.overload: op.label for op in found if op.overload in ("default", "out")} == {
        "default": "any",
        "out": "out",
    }


def test_each_doubtful_label_is_reported(small, file):
    with pytest.warns(catalog.CatalogWarning) as caught:
        assert labels(small, file("mm, a\nrelu\nmm, b\nmmm, c\n")) == {"aten::mm": "b"}
    assert [str(warning.message).partition(" line ")[2] for warning in caught] == [
        "2: 'relu' has no label; write `name, label`",
        "3: 'b' replaces the label 'a' of aten::mm from line 1; remove one",
        "4: torch 2.13.0+cpu has no operator 'mmm'; the nearest is aten::mm",
    ]
    with pytest.raises(catalog.CatalogError, match="labels no operator"):
        labels(small, file(PLAIN))
