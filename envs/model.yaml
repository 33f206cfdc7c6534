# For the rules that read or run a model, under `--sdm conda`.
channels: [conda-forge]
dependencies:
  - python=3.11
  - filelock
  - jinja2>=3.1
  - numpy>=2.4
  - plotly>=6.3 # the experiments import it
  - polars>=1.35
  - pyarrow>=21
  - pydantic>=2.11
  - pyyaml>=6
  - rich>=13
  - scipy>=1.15
  - transformers>=5.17
  - pip
  # conda chooses a CPU torch on a host with no GPU, such as a login node. PyPI's Linux build always has CUDA.
  # accelerate and peft follow it here, since conda's would bring that CPU torch along.
  - pip:
      - torch>=2.11
      - accelerate>=1.10
      - peft>=0.19.1
