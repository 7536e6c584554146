# conda env create -f environment.yml
# conda activate transformer-course
# course start
name: transformer-course
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.11  # from conda, which also has builds for Intel Macs
  - pip
  - pip:
      - -e .  # everything else, as pyproject.toml lists it
