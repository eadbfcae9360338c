import datetime
import os
import re
import sys
import textwrap
import threading
from collections import OrderedDict
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from support import run_python

from batchline.digest import code_digest, digest


def defined(source, **variables):
    """The `fn` of a user's script."""
    scope = {"__name__": "script", **variables}
    exec(textwrap.dedent(source), scope)
    return scope["fn"]


# Each is a script, in which a change to the number at @ changes what `fn` does.
SCRIPTS = {
    "constant": "fn = lambda x: x * @",
    "default": "def fn(x, k=@): return x * k",
    "keyword": "def fn(x, *, k=@): return x * k",
    "closure": "fn = (lambda k: lambda x: x * k)(@)",
    "global": "K = @\ndef fn(x): return x * K",
    "global in a comprehension": "K = @\ndef fn(x): return [K for _ in x]",
    "global in a dict": "C = {'k': @}\ndef fn(x): return x * C['k']",
    "helper": "def g(x): return x * @\ndef fn(x): return g(x)",
    "helper's global": "K = @\ndef g(x): return x * K\ndef fn(x): return g(x)",
    "recursion": "def fn(x): return fn(x - 1) if x else @",
    "array": "import numpy as np\nT = np.zeros(9000)\nT[4321] = @\ndef fn(x): return T[x]",
    "namespace": "import argparse\na = argparse.Namespace(k=@)\ndef fn(x): return x * a.k",
    "partial": "import functools, operator\nfn = functools.partial(operator.mul, @)",
    "getter": "import operator\nfn = operator.itemgetter(@)",
    "bound built-in": "fn = {0: @}.get",
    "pattern": "import re\nfn = re.compile('@').match",
    "memoised": "import functools\n@functools.cache\ndef fn(x): return x * @",
    "attribute": "class F:\n def __call__(s, x): return s.k\nfn = F()\nfn.k = @",
    "slot": "class F:\n __slots__ = ['k']\n def __call__(s, x): return s.k\nfn = F()\nfn.k = @",
    "class attribute": "class F:\n k = @\n def __call__(s, x): return s.k\nfn = F()",
    "call": "class F:\n def __call__(s, x): return @\nfn = F()",
    "inherited": "class B:\n def g(s): return @\nclass F(B):\n def h(s): return s.g()\nfn = F().h",
    "property": "class F:\n k = property(lambda s: @)\n def g(s, x): return s.k\nfn = F().g",
    "static": "class F:\n g = staticmethod(lambda x: @)\ndef fn(x): return F.g(x)",
    "beside a lock": (
        "import threading\nclass F:\n def __call__(s, x): return s.k\n"
        "fn = F()\nfn.lock, fn.k = threading.Lock(), @"
    ),
    "uncompared field": (
        "from dataclasses import make_dataclass, field\n"
        "c = make_dataclass('C', [('k', int, field(compare=False))])(@)\n"
        "def fn(x): return c.k"
    ),
}


def with_number(script, number):
    return re.sub("@(?!functools)", str(number), script)


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_code_digests_change_with_behaviour_and_only_with_it(script):
    one, again, two = (code_digest(defined(with_number(script, k))) for k in (1, 1, 2))
    moved = code_digest(defined("\n\nUNUSED = 5\n" + with_number(script, 1)))
    assert one == again == moved != two


def test_digests_are_equal_in_every_process():
    code = """
        import sys, numpy as np
        from batchline.digest import code_digest, digest
        for script in sys.argv[1:]:
            exec(script, scope := {"__name__": "script"})
            print(code_digest(scope["fn"]))
        print(digest({"a", "b", "c", ("d", frozenset("xyz"))}, np.arange(3), object(), print))
    """
    scripts = [with_number(script, 1) for script in SCRIPTS.values()]
    scripts.append("fn = lambda x: x in {'cat', 'dog', 'bird'}")
    outputs = {run_python(code, *scripts, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"}
    assert len(outputs) == 1


def test_a_users_module_counts_by_the_attributes_that_are_read():
    config = ModuleType("config")
    config.scale, config.other = 1, 1
    fn = defined("fn = lambda x: x * config.scale", config=config)
    before = code_digest(fn)
    config.other = 2
    assert code_digest(fn) == before
    config.scale = 2
    assert code_digest(fn) != before


def test_a_library_counts_by_its_version(monkeypatch):
    fn = defined("fn = lambda x: np.sqrt(x)", np=np)
    before = code_digest(fn)
    monkeypatch.setattr(sys.modules["numpy"], "__version__", "99")
    assert code_digest(fn) != before


def test_a_log_that_a_function_appends_to_does_not_count():
    fn = defined("seen = []\ndef fn(x): seen.append(x)")
    before = code_digest(fn)
    fn(1)
    assert code_digest(fn) == before


def test_a_variable_may_be_assigned_after_the_function_that_reads_it():
    def fn():
        return later

    before = code_digest(fn)
    later = 1
    assert code_digest(fn) != before


def test_unlike_values_have_unlike_digests():
    values = [
        *(None, 0, 0.0, False, "0", b"0", [0], (0,), {0}, {0: 0}, [[0]], [], "", ["a", "b"]),
        *(["ab"], {"a": 1, "b": 2}, OrderedDict(a=1), OrderedDict(a=2), Path("0"), range(1)),
        *(np.zeros(2, "i4"), np.zeros(2, "f4"), np.zeros((1, 2), "i4"), np.int32(0)),
        *(np.array(["a"]), np.array([None]), np.array(["a", 1], object), np.zeros(1, "M8[s]")),
        *(datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), SimpleNamespace(a=1)),
        *(SimpleNamespace(a=2), threading.Lock(), int, float),
    ]
    assert len(set(map(digest, values))) == len(values)


def test_layout_and_sharing_do_not_count():
    array = np.arange(24).reshape(4, 6)[::2, ::3]
    assert digest(array) == digest(array.copy()) == digest(np.asfortranarray(array))
    assert digest([array, array]) == digest([array, array.copy()])
    assert digest(np.arange(9)[::2]) == digest(np.arange(0, 9, 2))


def test_a_cycle_ends():
    loop = [1]
    loop.append(loop)
    assert digest(loop) != digest([1])


def test_what_is_too_deep_to_see_is_never_taken_for_unchanged():
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert digest(deep) == digest(deep)
    assert code_digest(deep) != code_digest(deep)


@pytest.mark.frameworks
def test_a_model_counts_by_its_weights():
    import torch

    def model(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2).bfloat16())

    assert code_digest(model(0)) == code_digest(model(0)) != code_digest(model(1))
