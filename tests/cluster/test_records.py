"""The unit tests of the store and of the bucket once more, on PostgreSQL and MinIO."""

import re
import subprocess

import pytest


@pytest.mark.parametrize("name", ["store", "queries", "bucket"])
def test_the_unit_tests_pass_on_postgresql_and_s3(program, postgres, minio, name):
    variables = {
        "TEST_DATABASE": postgres.new_database(),
        "TEST_BUCKET": f"{minio.new_bucket()}/some/prefix",
        "TEST_AUTHORITIES": minio.ca.read_text(),
        **minio.credentials,
    }

    done = subprocess.run([program.parent / f"tests/unit/test_{name}"], env=variables, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"PASSED +\] \d\d", done.stderr)
