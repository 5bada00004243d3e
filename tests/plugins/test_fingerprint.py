"""A plug-in's fingerprint depends on every value and library that its code uses, and on nothing else."""

import pytest

from dermbof.plugins.fingerprint import Fingerprint

IMPORTS = "import cv2, functools, pydantic, re, threading, numba, numpy as np\nfrom sklearn.linear_model import Ridge\n"
SOURCES_USING_VALUE = {
    "constant": "def f(): return VALUE",
    "default": "def f(x=VALUE): return x",
    "keyword default": "def f(*, x=VALUE): return x",
    "global": "G = VALUE\ndef f(): return [G for _ in 'a']",
    "array": "G = np.full(9999, VALUE)\ndef f(): return G",
    "set": "def f(x): return x in {'a', 'b', VALUE}",
    "mapping": "G = {'a': [{'b': VALUE}]}\ndef f(): return G",
    "closure": "f = (lambda n: lambda: n)(VALUE)",
    "recursive helper": "def g(): return g() + VALUE\ndef f(): return g()",
    "cached helper": "@functools.cache\ndef g(): return VALUE\ndef f(): return g()",
    "numba helper": "@numba.njit\ndef g(): return VALUE\ndef f(): return g()",
    "vectorised helper": "g = np.vectorize(lambda: VALUE)\ndef f(): return g()",
    "partial": "g = functools.partial(max, VALUE)\ndef f(): return g()",
    "pattern": "G = re.compile('VALUE')\ndef f(): return G",
    "fitted model": "G = Ridge().fit([[0], [1]], [0, VALUE])\ndef f(): return G",
    "object with a lock": "class C: pass\nG = C(); G.lock, G.n = threading.Lock(), VALUE\ndef f(): return G",
    "base's method": "class B:\n  @staticmethod\n  def g(): return VALUE\nclass f(B): pass",
    "property": "class f:\n  @property\n  def g(self): return VALUE",
    "class attribute": "class f:\n  n = VALUE",
    "field's default": "class C(pydantic.BaseModel):\n  n: int = VALUE\ndef f(): return C().n",
    "private field": "class f(pydantic.BaseModel):\n  _n: int = VALUE",
    "function's attribute": "def f(): return f.n\nf.n = VALUE",
    "archive": "import io\nb = io.BytesIO(); np.savez(b, n=VALUE); b.seek(0); G = np.load(b)\ndef f(): return G['n']",
    "bound method": "class C:\n  def g(self): return VALUE\ng = C().g\ndef f(): return g()",
}
"""Source code whose object `f` depends on the placeholder VALUE, by the kind of dependency."""


def compute_fingerprint(source):
    namespace = {"__name__": "__main__"}
    exec(IMPORTS + source, namespace)
    return Fingerprint(namespace["f"])


def compute_digest(source):
    return compute_fingerprint(source).digest


@pytest.mark.parametrize("source", SOURCES_USING_VALUE.values(), ids=SOURCES_USING_VALUE)
def test_fingerprint_depends_on_used_values_only(source):
    original_digest = compute_digest(source.replace("VALUE", "1"))
    assert compute_digest("UNUSED = 5\n" + source.replace("VALUE", "1")) == original_digest
    assert compute_digest(source.replace("VALUE", "2")) != original_digest


@pytest.mark.parametrize("source", ["def f(): return np.pi", "def f():\n  from numpy import pi\n  return pi"])
def test_fingerprint_depends_on_library_versions(monkeypatch, source):
    original_digest = compute_digest(source)
    monkeypatch.setattr("numpy.__version__", "99")
    assert compute_digest(source) != original_digest


def test_fingerprint_of_an_opaque_object_without_a_file_is_unique():
    source = "G = cv2.createCLAHE(1)\ndef f(): return G"
    assert compute_digest(source) != compute_digest(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f(): return np.log(np.loadtxt('w.txt'))", False),
        ("from numpy import log\nfrom math import sin\ndef f(): return log(sin(1))", False),
        ("def f(): return cv2.imread('w.png')", True),
        ("from cv2 import imread\ndef f(): return imread('w.png')", True),
        ("import os\ndef f(): return os.path.exists('w')", True),
        ("def f():\n  import subprocess\n  return subprocess.run", True),
    ],
)
def test_collect_references_detects_unaudited_file_access(source, expected):
    assert compute_fingerprint(source).collect_references().has_unaudited_access == expected
