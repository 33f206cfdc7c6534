import pytest


def save_tiny_model(folder, seed=0):
    from bindlib.running.random_model import random_network, random_tokenizer

    random_network("tiny", seed=seed).save_pretrained(folder)
    random_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))
