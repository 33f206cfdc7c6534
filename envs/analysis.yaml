# For tables, figures and the report, under `--sdm conda`.
channels: [conda-forge]
dependencies:
  - python=3.11
  - filelock
  - jinja2>=3.1
  - numpy>=2.4
  - plotly>=6.3
  - polars>=1.35
  - pyarrow>=21
  - pydantic>=2.11
  - pylatexenc>=2.10
  - python-kaleido>=1.0
  - pyyaml>=6
  - rich>=13
  - scikit-learn>=1.7
  - scipy>=1.15
  - tokenizers # a study's tasks import it
