import yaml
from snakemake.api import SnakemakeApi
from snakemake.settings.types import ConfigSettings, ResourceSettings

from tests.docs import examples
from tests.studies import PRESETS, ROOT


def test_the_documented_site_profile_sends_every_rule_that_asks_for_a_gpu_to_the_gpu_partition(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SnakemakeApi() as api:
        workflow = api.workflow(
            ResourceSettings(cores=1),
            ConfigSettings(configfiles=[PRESETS / "test.yaml"]),
            snakefile=ROOT / "workflow" / "Snakefile",
        )
        asking = {rule.name for rule in workflow._workflow.rules if "gpu" in rule.resources}
    (profile,) = (yaml.safe_load(text) for text in examples("cluster.md", "yaml") if "set-resources" in text)
    assert {name for name, given in profile["set-resources"].items() if given["slurm_partition"] == "gpu"} == asking
