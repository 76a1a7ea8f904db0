import os
from pathlib import Path

import pytest

from nodemend.providers import NoAddressError, SetupError
from nodemend.providers._inventory import MOST_BYTES
from nodemend.providers._redfish import RedfishSettings
from nodemend.providers._targets import Targets

CLEAN = "node,address,system,username,password_file\nn1,10.0.0.1,,,\nn2.example.com,chassis:8443,010,root,own\n"
AS_LIST = """
- {node: N1, address: 10.0.0.1, system: null, rack: [1, 2]}
-
- node: n2.example.com
  Address: chassis:8443
  system: 010
  username: root
  password-file: own
"""
AS_MAPPING = "n1: 10.0.0.1\nn2.example.com: {address: 'chassis:8443', system: 010, username: root, password_file: own}"
SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "unicode.txt": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252.csv": "".join(f"Zürich €,{line}\n" for line in CLEAN.splitlines()).encode("cp1252"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "hint.csv": "sep=^\r\n" + CLEAN.replace(",", "^"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "quoted.csv": "".join('"' + line.replace(",", '" , "') + '"\n' for line in CLEAN.splitlines()),
    "padded.csv": CLEAN.replace(",", "\u00a0 ,  "),
    "headings.csv": CLEAN.replace(
        "node,address,system,username,password_file", "NODE,Address,System,User Name,PasswordFile"
    ),
    "upper.csv": CLEAN.replace("n2.example.com,chassis", "N2.Example.COM,CHASSIS"),
    "gaps.csv": "Our racks,,\n\n" + CLEAN.replace("\n", "\n,,,,\n \n# n3,10.0.0.1\n").rstrip(),
    "comments.csv": "# address,node\n" + CLEAN,
    "commented-header.csv": "# " + CLEAN,
    "short-rows.csv": CLEAN.replace(",,,", ""),
    "joined.csv": CLEAN.replace("n2.", "\ufeff" + CLEAN.partition("\n")[0] + "\nn2."),
    "notes.csv": 'notes,system,address,node,username,password_file,\n"a, b\nn3,c",,10.0.0.1,n1\nspare\n'
    ",010,chassis:8443,n2.example.com,root,own,",
    "no-suffix": CLEAN,
    "list.yaml": AS_LIST,
    "wrapped.yml": "machines:" + AS_LIST,
    "documents.yaml": "---" + AS_LIST.replace("\n-\n", "\n---\n") + "---\n",
    "mapping": AS_MAPPING,
    "windows.yaml": AS_MAPPING.replace("\n", "\r\n").encode("utf-16"),
    "merged.yaml": "n1: &a {address: 10.0.0.1}\n" + AS_MAPPING.partition("\n")[2].replace("{", "{<<: *a, "),
}


def targets_in(path, content=None, **keys):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Targets(RedfishSettings(inventory=path, username="admin", password_file="/shared", **keys))


@pytest.mark.parametrize("name", SAVED)
def test_an_inventory_reads_the_same_however_it_was_saved(tmp_path, name):
    found = targets_in(tmp_path / name, SAVED[name])._inventory.read()

    assert {node: (one.address.origin, one.system, one.username, one.password_file) for node, one in found.items()} == {
        "n1": ("https://10.0.0.1", "", "admin", Path("/shared")),
        "n2.example.com": ("https://chassis:8443", "010", "root", tmp_path / "own"),
    }


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "node,address\nn1,a\n\nN1,b", "line 4: n1 is on line 2 too"),
        ("a.csv", 'node,address,notes\nn1,a,"x\ny"\nn1,b', "line 4: n1 is on line 2 too"),
        ("a.yaml", "n1: a\nn2: b\nn1: c", "line 3: n1 is on line 1 too"),
        *(
            ("a.csv", f"node,address,system\nn1,{one}\nn2,{other}", "line 3: n2 has the same address .*as n1 on line 2")
            for one, other in [
                ("bmc", "HTTPS://BMC.:443/redfish/v1/"),
                ("bmc", "http://bmc"),
                ("fd00::7", "[FD00:0:0::07]"),
                ("10.0.0.7", "::ffff:10.0.0.7"),
                ("bmc,Blade1", "bmc,/redfish/v1/Systems/blade1/"),
                ("bmc,1", "bmc/redfish/v1/Systems/1"),
                ("bmc,1", "bmc"),
                ("bmc", "bmc,1"),
            ]
        ),
        ("a.csv", "node,address,Password\nn1,a,s3cret", "line 1: an inventory must hold no password.*password_file"),
        ("a.csv", "node;address;BMC pwd\nn1;a;s3cret", "must hold no password"),
        ("a.yaml", "- node: n1\n  address: a\n  password: s3cret", "must hold no password"),
        ("a.yaml", "- node: n1\n  password: *s3cret", "line 2: it is not YAML"),
        ("a.csv", "node,address\nn1,https://admin:s3cret@a", "line 2: address must not hold a user"),
        ("a.csv", "n1,a,admin,s3cret", "no header"),
        ("a", "n1,a,admin,s3cret", "or CSV with the header"),
        ("a.csv", "node,address\nn1,a,s3cret", "line 2: it has more cells than the header"),
        ("a.csv", "node,address\nn1,a\nn2;s3cret!", "line 3: node is not a Node's name"),
        ("a.csv", "node,address\nn1,a\nn2,", "line 3: n2 has no address"),
        ("a.csv", "node,address\n,a", "line 2: node is missing"),
        ("a.csv", "node;address\nn1;10.001.002.003", "line 2: address is not an IPv4 address"),
        ("a.csv", "node,address\nn1,{name}-bmc", "line 2: address has braces"),
        ("a.csv", "node,address,Address\nn1,a,b", "address is given twice"),
        ("a.yaml", "- {node: n1, address: a, address: b}", "address is given twice"),
        ("a.csv", "node,address,sytem\nn1,a,1", "sytem is not read; name it system"),
        ("a.csv", "node,address,user\nn1,a,root", "user is not read; name it username"),
        ("a.csv", "node,address\nn1,a\naddress,node\nb,n2", "line 3: this header differs"),
        ("a.csv", 'node,address,notes\nn1,a,"2U\nn2,a,\n', "line 2: a quote is never closed"),
        ("a.csv", "node,address,username\nn1,a,jürgen".encode("cp1252"), "line 2: username .* save the file as UTF-8"),
        ("a.csv", "node,address\nn1,a\x00b", "line 2: address has a line break or an invisible character"),
        ("a.csv", b"PK\x03\x04", "it is a workbook"),
        ("a.csv", "\ufeff\r\n", "it is empty"),
        ("a.csv", "node,address\n", "it lists no node"),
        ("a.yaml", "node: n1\naddress: a", "write a list of entries"),
        ("a.yaml", "n1: {node: n2, address: a}", "its node differ"),
        ("a.yaml", "n1: {address: [fd00::7]}", "address must be text"),
        ("a.yaml", "n1: &a {<<: *a}", "nested too deeply"),
        pytest.param("a.yaml", "[" * 600, "nested too deeply", id="deep"),
        pytest.param("a.csv", "\n" * (MOST_BYTES + 1), "is larger than 2,097,152 bytes", id="large"),
    ],
)
def test_a_bad_inventory_is_refused_with_its_line_and_no_secret(tmp_path, name, content, expected):
    with pytest.raises(SetupError, match=expected) as raised:
        targets_in(tmp_path / name, content).find("n1")
    assert "s3cret" not in str(raised.value)


def test_nodes_may_share_an_address_if_their_systems_differ(tmp_path):
    targets = targets_in(tmp_path / "a.csv", "node,address,system\nn1,a,\nn2,a,\nn3,a,7\nn4,a:8443,7", system="{name}")

    assert [targets.find(f"n{number}").machine for number in (1, 2, 3, 4)] == ["a n1", "a n2", "a 7", "a:8443 7"]


def test_only_the_whole_name_finds_a_node(tmp_path):
    targets = targets_in(tmp_path / "a.csv", CLEAN)

    with pytest.raises(NoAddressError, match="does not list this Node"):
        targets.find("n2")
    with pytest.raises(NoAddressError, match="only this Node's short name"):
        targets.find("n1.example.com")


def test_a_change_is_seen_though_the_size_and_the_time_are_the_same(tmp_path):
    path = tmp_path / "a.csv"
    targets = targets_in(path, "node,address\nn1,a\n")
    assert targets.find("n1").device == "a"
    before = path.stat()

    path.write_text("node,address\nn1,b\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert targets.find("n1").device == "b"


def test_a_config_maps_swap_is_seen_and_its_files_are_found_through_the_links(tmp_path):
    (tmp_path / "machines.csv").symlink_to("..data/machines.csv")
    (tmp_path / "own").symlink_to("..data/own")
    targets = targets_in(tmp_path / "machines.csv")
    for version in ("a", "b"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "machines.csv").write_text(f"node,address,password_file\nn1,{version},own\n")
        (tmp_path / version / "own").write_text(f"password {version}")
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").rename(tmp_path / "..data")

        assert (targets.find("n1").device, targets.find("n1").password()) == (version, f"password {version}")


def test_the_last_good_inventory_is_never_used(tmp_path):
    path = tmp_path / "a.csv"
    targets = targets_in(path, CLEAN)
    good = targets.find("n1")

    path.write_text(CLEAN + "n3,\n")
    for _ in range(2):
        with pytest.raises(SetupError, match="line 4"):
            targets.find("n1")
    path.unlink()
    with pytest.raises(SetupError, match="cannot read inventory"):
        targets.find("n1")
    path.write_text(CLEAN)
    assert targets.find("n1") == good
