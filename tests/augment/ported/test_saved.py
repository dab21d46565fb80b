"""Pipelines that Albumentations saved, and files that only look like them."""

import io
import json

import albumentations as original
import numpy as np
import pytest

import uniaug_gpu.albumentations as A
from support import ported_pipelines
from support.albumentations_cases import BOXES, DRAWN, FIXED, painted, photograph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATA = {"image": photograph(), "mask": painted()}


def assert_alike(loaded, built, **more):
    for transform in (loaded, built):
        transform.set_random_seed(3)
    for _ in range(3):
        np.testing.assert_allclose(
            *(each(**DATA, **more)["image"] for each in (loaded, built)), atol=1
        )


def test_every_transform_loads_with_its_arguments():
    for name, arguments, *_ in FIXED + DRAWN:
        theirs, ours = (
            each.Compose([getattr(each, name)(**arguments, p=1)], each.BboxParams("pascal_voc"))
            for each in (original, A)
        )
        saved = json.loads(json.dumps(original.to_dict(theirs)))
        assert_alike(A.from_dict(saved), ours, bboxes=BOXES if "BBox" in name else [])


@pytest.mark.parametrize("data_format", ["json", "yaml"])
def test_files_load(tmp_path, data_format):
    original.save(ported_pipelines.documents(original), tmp_path / "saved", data_format)
    assert_alike(A.load(tmp_path / "saved", data_format), ported_pipelines.documents(A))
    text = (tmp_path / "saved").read_text()
    for file in (io.StringIO(text), *(io.BytesIO(text.encode(x)) for x in ("utf-8-sig", "utf-16"))):
        assert len(A.load(file, data_format)) == 11


class Darken(A.ImageOnlyTransform):
    def __init__(self, by=1, p=0.5):
        super().__init__(p)
        self.by = by

    def apply(self, img, **params):
        return img // self.by


def test_containers_lambdas_and_classes_that_are_already_imported():
    choices = original.SomeOf(
        [original.NoOp(), original.OneOrOther(original.NoOp(), original.NoOp())]
    )
    saved = original.to_dict(original.Compose([original.Lambda(name="own"), choices]))
    saved["transform"]["transforms"].append(
        {"__class_fullname__": f"{__name__}.Darken", "by": 2, "p": 1}
    )
    own = A.Lambda(image=lambda image, **params: 255 - image)
    assert np.array_equal(
        A.from_dict(saved, {"own": own})(**DATA)["image"], (255 - DATA["image"]) // 2
    )
    with pytest.raises(ValueError, match="'own' in nonserializable"):
        A.from_dict(saved)


def saved(name, **arguments):
    return json.dumps({"transform": {"__class_fullname__": name, **arguments}})


BLUR = {"__class_fullname__": "Blur"}
BAD = {
    "empty": ("", "no valid json"),
    "cut off": (saved("Blur")[:-3], "no valid json"),
    "a list": ("[1]", 'key "transform"'),
    "no class": ('{"transform": {"p": 1}}', "__class_fullname__"),
    "repeated": (saved("Blur", p=1)[:-2] + ', "p": 0}}', "repeated"),
    "a module": (saved("this.s"), "left out"),
    "a function": (saved("load"), "left out"),
    "old arguments": (saved("GaussNoise", var_limit=[10, 50]), "var_limit"),
    "a wrong type": (saved("Compose", transforms=3), "must be a list"),
    "wrong parameters": (saved("Compose", transforms=[], bbox_params=[1]), "Compose cannot"),
    "not a number": (saved("Blur", p=float("nan")), "p must be"),
    "a huge number": (saved("Pad", padding=10**400), "padding must be"),
    "a huge kernel": (saved("MotionBlur", blur_limit=[3, 255]), "63 pixels"),
    "deep": ('{"transform":' + "[" * 200 + "]" * 200 + "}", "deep"),
    "very deep": ("[" * 200_000, "deep"),
    "long": (saved("Compose", transforms=[BLUR] * 501), "500 transforms"),
    "large": (" " * 2**21, "bytes"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_names_its_fault(name):
    with pytest.raises(ValueError, match=BAD[name][1]):
        A.load(io.StringIO(BAD[name][0]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("transform: !!python/name:os.getcwd", "no valid yaml"),
        ("transform: &a [*a]", "deep"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
            + "transform: 1",
            "values",
        ),
    ],
    ids=["code", "a cycle", "doubling"],
)
def test_a_bad_yaml_file(text, message):
    with pytest.raises(ValueError, match=message):
        A.load(io.StringIO(text), "yaml")
