"""Unmended RecBole on our atomic files: the reference for tests and benchmarks."""

import torch
from recbole.data import data_preparation
from recbole.data.dataset import Dataset

from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.config import recbole_config


def load_stock(model_class, folder, **values):
    """RecBole's config, model and three loaders for a prepared domain."""
    values = {"benchmark_filename": ["train", "valid", "test"], "show_progress": False} | values
    config = recbole_config(model_class, values, torch.device("cpu"))
    config["dataset"], config["data_path"] = folder.name, str(folder.path)
    with removed_names():
        loaders = data_preparation(config, Dataset(config))
        return config, model_class(config, loaders[0].dataset), loaders


def copy_embeddings(ours, domain, theirs, dataset):
    """Give `theirs` our weights. Returns our number for each of its users and items."""
    numbers = []
    for name, ids in (("user", domain.users), ("item", domain.items.index)):
        numbers.append(torch.tensor(ids.get_indexer(dataset.field2id_token[f"{name}_id"]).clip(0)))
        weights = getattr(ours, f"{name}_embedding").weight.data
        getattr(theirs, f"{name}_embedding").weight.data = weights[numbers[-1]]
    return numbers
