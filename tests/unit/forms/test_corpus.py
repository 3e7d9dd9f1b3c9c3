"""Third-party form files, with a fake for every lookup."""

import json

import pytest

from sidelane_forms.definitions.loader import load_definitions
from tests.harness.form_corpus import (
    CORPUS,
    SITE_VALUES,
    build_fake_inventory,
    complete_form,
    load_corpus_form,
)

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/form-corpus is absent")


@pytest.mark.parametrize("file", sorted(CORPUS.glob("*.yaml")), ids=lambda file: file.stem[-40:])
def test_every_file_loads_and_every_form_resolves(async_runner, form_driver, file):
    definitions = load_definitions(file)
    if "forms.yaml.example" in file.name:
        assert [(error.file, error.line) for error in definitions.errors] == [(file.name, 144)]
        return
    assert definitions.errors == []
    assert len(definitions.warnings) == file.read_text().count("__self__")
    assert all("credential __self__" in warning.message for warning in definitions.warnings)
    for form in definitions.forms.values():
        _, resolution = async_runner(complete_form(form_driver, form, build_fake_inventory()))
        assert len(resolution.build_report()["fields"]) == len(form.fields)
        assert "SyntaxError" not in json.dumps(resolution.build_report())


def resolve_corpus_form(async_runner, form_driver, name_suffix, values):
    lookups = build_fake_inventory()
    _, resolution = async_runner(
        complete_form(form_driver, load_corpus_form(name_suffix), lookups, values)
    )
    assert resolution.is_complete, resolution.validation
    return resolution, [subject for subject, *_ in lookups.recorded_requests]


def test_create_volume(async_runner, form_driver):
    values = {"volname": "new", "volsize": "40", "secstyle": "unix", "cr": 12, "owner": "שרה"}
    resolution, _ = resolve_corpus_form(async_runner, form_driver, "create_volume", values)
    comment = 'CR:"12" APPLICATION:"" USEDFOR:"" UNIT:"" OWNER:"שרה" COMMENT:""'
    assert resolution.credentials == {"aiqumlogin": "AIQUM", "login": "ONTAP"}
    # The form sorts aggregates by free space, and sizes the copy by its ratio of 1.5, as text.
    assert resolution.extravars == resolution.credentials | {
        "general": SITE_VALUES | {"comment": comment},
        "prod": {
            "flexgroup": False,
            "cluster": "cl-prod",
            "aggregate": "cl-prod_aggr2",
            "clusterkey": "key-cl-prod",
            "svm": "svm_prod",
            "volname": "new",
            "volsize": 40,
            "secstyle": "unix",
            "exports": "",
            "snapshotpolicy": "daily",
            "efficiency": "auto",
            "cifsaccess": ["staff"],
        },
        "dr1": {
            "volname": "new_dr1",
            "volsize": "60",
            "cluster": "cl-dr1",
            "aggregate": "cl-dr1_aggr2",
            "clusterkey": "key-cl-dr1",
            "svm": "svm_dr1",
            "source": {"copy": "prod"},
        },
    }
    _, duplicate = async_runner(
        complete_form(form_driver, resolution.form, build_fake_inventory(), {"volname": "data"})
    )
    assert (
        duplicate.validation.validation_errors["volname"][0]["description"]
        == "Volume already exists"
    )


def test_create_svm(async_runner, form_driver):
    resolution, requested_urls = resolve_corpus_form(
        async_runner, form_driver, "create_svm", {"svm": "web"}
    )

    def build_svm(cluster, name, address):
        port = {"cluster": cluster, "node": "n1", "port": "e0c", "bd": "net"}
        return {
            "cluster": cluster,
            "clusterkey": f"key-{cluster}",
            "svm": name,
            "netdetails": {"name": "net", "lifcount": 1, "domain": "corp"},
            "domaindetails": {"name": "corp.test"},
            "lifs": [port | {"ip": address, "netmask": "255.255.255.0"}],
        }

    # The first address is in use, and a copy without a configured suffix uses its name as one.
    source = {"sourcecopy": "prod", "sourcecluster": "cl-prod"}
    assert resolution.extravars == {
        "login": "ONTAP",
        "adlogin": "AD",
        "aiqumlogin": "AIQUM",
        "general": SITE_VALUES,
        "prod": build_svm("cl-prod", "web", "192.0.2.2"),
        "dr1": build_svm("cl-dr1", "web_dr1", "192.0.2.3") | source,
    }
    assert "https://aiqum.test/api/datacenter/cluster/clusters?name=cl-prod" in requested_urls


def test_resize_volume(async_runner, form_driver):
    resolution, _ = resolve_corpus_form(
        async_runner, form_driver, "resize_volume", {"volsizeincsize": 50}
    )
    assert resolution.extravars == {
        "login": "ONTAP",
        "general": SITE_VALUES,
        "volume_comment": 'CR:"12" OWNER:"Ann"',
        "prod": {
            "cluster": "cl-prod",
            "svm": "svm_prod",
            "volume": "data",
            "sizeinc": 50,
            "size": 250,
        },
        "dr1": {"cluster": "cl-dr1", "svm": "svm_dr1", "volume": "data_dr1", "size": 375},
    }
