"""The workspace's store of cached features, which all of its models share."""

from striate.components.features.store import FeatureStore
from striate.configs.schema import Config
from striate.pipeline.store.cache import CacheKey
from striate.pipeline.store.workspace import Workspace


def feature_store(workspace: Workspace, config: Config) -> FeatureStore:
    """It is on local disk, even if the workspace is on object storage."""
    method = CacheKey.of(["striate.components.features.extractor"], {}, {}).method
    return FeatureStore(workspace.features, config.features.max_gigabytes, method)
