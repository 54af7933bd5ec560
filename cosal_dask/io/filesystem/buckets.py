"""Connecting to a bucket on S3, Google Cloud Storage or Azure, as each maker's own tools would."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from cosal_dask.errors import CosalError

SCHEMES = ("s3://", "s3a://", "gs://", "gcs://", "az://")
_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_", "AZURITE_", "STORAGE_EMULATOR_HOST")
_BUCKET = re.compile(r"[\w.-]+")
_OPTIONS: dict[str, Any] = {
    "client_options": {"allow_http": True, "timeout": "120s"},
    "retry_config": {"max_retries": 0},  # io/retry.py has the one policy
}

_settings: dict[str, str] = {}


def bucket_and_key(url: str) -> tuple[Any, str]:
    scheme, _, rest = url.partition("://")
    name, _, key = rest.partition("/")
    return _connect(scheme, name), key


def reconnect_if_settings_changed() -> None:
    """Reading the environment would cost each request as much as the request itself."""
    now = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    if now != _settings:
        _settings.clear()
        _settings.update(now)
        _connect.cache_clear()


@lru_cache(maxsize=64)
def _connect(scheme: str, name: str) -> Any:
    from obstore import exceptions, store

    # An error would quote a key and its secret as a bucket's name.
    if not _BUCKET.fullmatch(name):
        raise CosalError(
            f"a {scheme}:// URL starts with a bucket's name; keys go in the environment"
        )
    try:
        if scheme == "az":
            return store.AzureStore(name, **_OPTIONS)
        if scheme in ("gs", "gcs"):
            return store.GCSStore(name, **_OPTIONS)
        return store.S3Store(name, **_aws_settings(name), **_OPTIONS)
    except exceptions.BaseError as error:
        raise CosalError(f"cannot open {scheme}://{name}: {first_line(error)}") from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _aws_settings(bucket: str) -> dict[str, Any]:
    """Only Amazon's own library knows all the places that keys, regions and endpoints are in."""
    try:
        from botocore import config, exceptions, session
    except ImportError:
        raise CosalError(f"cannot open s3://{bucket}: install cosal-dask[s3]") from None
    try:
        own = session.get_session()
        credentials = own.get_credentials()
        client = own.create_client("s3", config=config.Config(retries={"max_attempts": 1}))
    except exceptions.BotoCoreError as error:
        raise CosalError(f"cannot open s3://{bucket}: {error}") from None
    if credentials is None:
        raise CosalError(f"cannot open s3://{bucket}: Unable to locate credentials")

    def provide() -> dict[str, Any]:
        keys = credentials.get_frozen_credentials()  # renews them a quarter of an hour early
        known = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        return known | {"token": keys.token, "expires_at": datetime.now(UTC) + timedelta(minutes=9)}

    endpoint, region = client.meta.endpoint_url, client.meta.region_name
    if not re.fullmatch(r"https://s3\.([\w-]+\.)?amazonaws\.com", endpoint):
        return {"credential_provider": provide, "endpoint": endpoint, "region": region}
    with suppress(exceptions.BotoCoreError):
        try:
            reply = client.head_bucket(Bucket=bucket)
        except exceptions.ClientError as refusal:  # which still says where the bucket is
            reply = refusal.response
        region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", region)
    return {"credential_provider": provide, "region": region}
