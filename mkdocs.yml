site_name: bayesnb
use_directory_urls: false
exclude_docs: "*.py*"
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/fence_examples.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            docstring_section_style: list
            filters: ["!^_"]
nav:
  - A tour: index.md
  - Guides:
      - choosing.md
      - calibration.md
      - uncertainty.md
      - strata.md
      - comparing.md
      - handover.md
      - jax.md
      - scale.md
      - extending.md
  - Reference:
      - model.md
      - api.md
      - command-line.md
      - model-file.md
      - performance.md
      - architecture.md
