"""Labels from a folder per class, and from tables as people and their tools save them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import build, quantize, refuses

import bitwright

JOB = "calibrate model.onnx -o stats --data photos --labels labels.csv"
NAMES = ["Zebra", "ant", "bee"]
CLASSES = {"7.png": 2, "a b.png": 0, "c.png": 1, "é.png": 2, "x.y.png": 1}


def lay_out_photos(classes=CLASSES, names=None):
    """The model's class is the brightest of a photo's three channels, so right labels give an accuracy of 1."""
    graph = "(uint8[1,2,2,3] x) => (float[1,3] y) { f = Cast<to=1>(x)  flat = Flatten(f)  y = MatMul(flat, w) }"
    model = build(graph, w=np.tile(np.eye(3), (4, 1)))
    if names:
        onnx.helper.set_model_props(model, {"names": str(dict(enumerate(names)))})
    onnx.save(model, "model.onnx")
    for name, index in classes.items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), tuple(200 * (np.arange(3) == index))).save(Path("photos", name))


def accuracy(*options):
    return quantize(*options, precision="float", data="photos")["verdict"]["float_accuracy"]


def table(line, top="", end="\n"):
    rows = enumerate(CLASSES.items())
    return top + "".join(
        line.format(
            file=file,
            stem=file[:-4],
            index=index,
            name=NAMES[index],
            row=row,
            hot=",".join("001"[2 - index :] + "00"[: 2 - index]),
        )
        + end
        for row, (file, index) in rows
    )


TABLES = {
    "plain": table("{file},{index}"),
    "excel": "\ufeff" + table('"{file}";{index},0;', "sep=;\r\nDatei;Klasse;\r\n", "\r\n") + ";;\r\n",
    "old mac": table("{file},{index}", end="\r"),
    "spaces": table("{file} {index}.000e+00"),
    "typed": table("  {file} ,\u00a0{index} ", "```csv\n") + "\n  \n```",
    "tabs": table("{index}\t{file}"),
    "markdown": table("| {file} | {index} |", "| image | class |\n|---|---|\n"),
    "pandas index": table("{row},{file},{index}", ",path,kind\n"),
    "pandas index without headings": table("{row},{file},{index}"),
    "pandas index saved twice": table("{row},{row},{file},{index}", ",Unnamed: 0,file,label\n"),
    "more columns": table('1,{file},"a note, with\n""two"" lines",{index},val', "Fold,File Name,Note,Class ID,split\n"),
    "a split and no headings": table("{index},{file},val"),
    "title, units and total": table("{file},{index}", "My labels\n\nfile,label\nname,number\n") + "Total,6\n",
    "folders": table("C:\\data\\photos\\{file},{index}"),
    "other files too": table("train/{file},0") + table("photos/{file},{index}") + "absent.png,1\n",
    "no extensions": table("{stem},{index}", "id,label\n"),
    "other case": table("{file},{index}").replace(".png", ".PNG"),
    "separate accents": table("{file},{index}").replace("é", "e\u0301"),
    "class names": table("{file},{name}", "file,species\n") + "Total,5\n",
    "names and indices": table("{file},{name},{index}", "file,class,class_id\n"),
    "one-hot": table("{file},{hot}", "filename,Zebra,ant,bee\n"),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_each_photo_its_class(form):
    lay_out_photos()
    Path("labels.csv").write_bytes(TABLES[form].encode())
    assert accuracy("--labels", "labels.csv") == 1


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unicode_text_as_windows_saves_it(encoding):
    lay_out_photos()
    Path("labels.csv").write_bytes(table("{file}\t{index}", "\ufeff", "\r\n").encode(encoding))
    assert accuracy("--labels", "labels.csv") == 1


def test_wrong_labels_lower_the_accuracy():
    lay_out_photos({"a,b.png": 0, "c.png": 1})
    Path("labels.csv").write_text("a,b.png,0\nc.png,2\n")
    assert accuracy("--labels", "labels.csv") == 0.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table("{file},{index}").replace("c.png", "d.png"), "no class for 'c.png'"),
        (table("{file},{index}").replace("c.png,1", "c.png,0.5"), "line 3.*whole number"),
        (table("{file},{index}").replace("c.png,1", "c.png,n/a"), "line 3.*whole number"),
        (table("{file},{index}") + "c.png,2", "line 6.*second class"),
        (table("{file},{index},1"), "column 2 and column 3.*'label'"),
        (table("{file},{name}").replace("ant", "bee"), "2 class names.*3 classes"),
        (table("{file},"), "no classes"),
        (table("{file},{index}").encode("cp1252"), "UTF-8"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(content, message):
    lay_out_photos()
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    refuses(JOB, "labels.csv", message)


def test_one_name_in_two_folders_needs_its_path():
    lay_out_photos({"a/1.png": 0, "b/1.png": 1})
    Path("labels.csv").write_text("1.png,0\n")
    refuses(JOB, "line 1 could name 'a/1.png' or 'b/1.png'")
    Path("labels.csv").write_text("a/1.png,0\nb/1.png,1\n")
    assert accuracy("--labels", "labels.csv") == 1


@pytest.mark.parametrize("folders", [NAMES, ["10", "11", "9"]])
def test_a_folder_per_class_counts_as_in_torchvision(folders):
    assert folders == sorted(folders)
    lay_out_photos({f"{folders[index]}/more/{name}": index for name, index in CLASSES.items()})
    assert accuracy() == 1
    assert bitwright.quantize("model.onnx", "photos", precision="float").verdict.float_accuracy == 1


def test_the_models_own_class_names_come_first():
    lay_out_photos({"cat/1.png": 2, "dog/1.png": 0}, names=["dog", "it's a bird", "cat"])
    assert accuracy() == 1


@pytest.mark.parametrize("folders", [["day", "night"], ["train", "val", "test"], ["a", "b", "c", "."]])
def test_other_folders_are_plain_samples(folders):
    lay_out_photos({f"{folder}/1.png": 0 for folder in folders})
    verdict = quantize(precision="float", data="photos")["verdict"]
    assert (verdict["samples"], verdict["float_accuracy"]) == (len(folders), None)
