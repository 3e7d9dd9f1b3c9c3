"""The public form corpus, and a fake NetApp inventory that serves its lookups.

The forms name third-party hosts. Every lookup uses `FakeLookups`, which opens no socket.
"""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from sidelane_forms.definitions.loader import load_definitions
from tests.harness.form_engine import FakeLookups

CORPUS = Path(__file__).parents[3] / "shared" / "form-corpus"
GB = 2**30
SITE_VALUES = {"service": "nas", "company": "acme", "environment": "live", "location": "ams"}
COPIES = ("prod", "dr1", "dr2", "b2d1", "b2d2")


def load_corpus_form(suffix):
    [file] = CORPUS.glob(f"*_{suffix}.yaml")
    [form] = load_definitions(file).forms.values()
    return form


def _build_copy_settings(name):
    copy = {
        "clusters": {f"cl-{name}": [f"svm_{name}"]},
        "newsvm": {"network": {"name": "net", "lifcount": 1, "domain": "corp"}},
    }
    if name == "prod":
        return copy | {"snapshotpolicy": "daily", "efficiency": "auto", "cifsaccess": ["staff"]}
    fixed = {"cl-prod_svm_prod": {"cluster": f"cl-{name}", "svm": f"svm_{name}"}}
    return copy | {
        "volnamesuffix": f"_{name}",
        "sizeratio": 1.5,
        "source": {"copy": "prod"},
        "fixed_relationship_for_prod": fixed,
    }


def _build_settings(copies):
    return {
        "general": {"aiqum": "aiqum.test"},
        "aiqum": "aiqum.test",
        "VolumeDefaults": {"aggr_list_multiplier": 4},
        "services": {
            "nas": {
                "acme": {"live": {"ams": {name: _build_copy_settings(name) for name in copies}}}
            }
        },
        "domains": {"corp": {"name": "corp.test"}},
        "networks": {"net": {"subnetmask": "255.255.255.0", "iprange": "192.0.2.1-192.0.2.9"}},
    }


def _get_query_parameter(url, key):
    return parse_qs(urlsplit(url).query).get(key, ["cl-prod"])[0]


def _list_clusters(url, *_):
    version = {"generation": 9, "major": 14, "minor": 1}
    capacity = {"total": 9000 * GB, "available": 4000 * GB}
    names = _get_query_parameter(url, "name").split("|")
    return {
        "records": [{"name": n, "version": version, "storage_capacity": capacity} for n in names]
    }


def _list_aggregates(url, *_):
    cluster = _get_query_parameter(url, "cluster.name")
    records = [
        {
            "name": f"{cluster}_aggr{n}",
            "cluster": {"name": cluster},
            "node": {"name": f"node{n}"},
            "space": {"block_storage": {"size": 2000 * GB, "available": n * 500 * GB}},
            "performance_capacity": {"used": 0.25},
        }
        for n in (1, 2)
    ]
    return {"records": records}


def _list_free_addresses(_, arguments):
    _range, *used_address_lists = arguments
    addresses = [f"192.0.2.{n}" for n in range(1, 10)]
    return [
        address
        for address in addresses
        if not any(address in used_addresses for used_addresses in used_address_lists)
    ]


def build_fake_inventory(copies=("prod", "dr1")):
    clusters = [f"cl-{name}" for name in copies]
    volume = {"Cluster:SVM:Volume": "cl-prod:svm_prod:data", "Size": "200G", "sizeg": 200}
    volume |= {"cluster": "cl-prod", "svm": "svm_prod", "volume": "data"}
    mirror = {"dst_volume_name": "data_dr1", "mirror_state": "snapmirrored", "mirror_health": "Yes"}
    return FakeLookups(
        {
            "globals.yaml": _build_settings(copies),
            "/datasources/clusters": {
                "records": [{"name": n, "key": f"key-{n}"} for n in clusters]
            },
            "/cluster/clusters": _list_clusters,
            "/storage/aggregates": _list_aggregates,
            "/svm/svms": lambda url, *_: {
                "records": [
                    {"name": _get_query_parameter(url, "cluster.name").replace("cl-", "svm_")}
                ]
            },
            "/datacenter/storage/": {"records": [{"name": "data"}]},
            "fields=comment": {"records": [{"comment": 'CR:"12" OWNER:"Ann"'}]},
            "snap_mirror": [mirror],
            "cluster_peer": [{"src": n, "dst": "cl-prod", "status": "AVAILABLE"} for n in clusters],
            "network_lif": [{"bd": "net", "addr": "192.0.2.1"}],
            "network_port": [
                {"cluster": n, "node": "n1", "port": "e0c", "bd": "net"} for n in clusters
            ],
            "netapp_model_view.volume": [volume],
            "fnIpRangeToList": _list_free_addresses,
        }
    )


def choose_missing_values(report):
    """Return a value for each field in `report` that needs input."""
    chosen_values = {}
    for entry in report["fields"]:
        if entry.get("needsInput") and "options" in entry:
            chosen_values[entry["name"]] = entry["options"][0] if entry["options"] else "__none__"
        elif entry.get("needsInput"):
            chosen_values[entry["name"]] = {"checkbox": True, "number": 10}.get(
                entry["type"], "sample"
            )
    return chosen_values


async def complete_form(filler, form, lookups, values=None):
    """Resolve `form` until no new field needs input; return the values and the resolution."""
    values = dict(values or {})
    while True:
        resolution = await filler.resolve_form(form, values, lookups)
        chosen_values = choose_missing_values(resolution.build_report())
        if chosen_values.keys() <= values.keys():
            return values, resolution
        values = chosen_values | values
