site_name: jaxstat
site_description: Differentiable, GPU-ready statistical estimators with fast resampling inference
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: "*.py"
theme: readthedocs
markdown_extensions:
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: { warnings: false }
validation:
  nav: { omitted_files: warn }
  links: { anchors: warn }
nav:
  - index.md
  - choosing.md
  - inputs.md
  - scale.md
  - Families:
      - cgdro.md
      - robust.md
      - mestimation.md
      - semisupervised.md
      - garma.md
      - kernel.md
      - conformal.md
      - decisions.md
      - error_rate.md
      - outliers.md
      - extremes.md
      - counterfactual.md
      - sparse.md
      - correlation.md
  - Evidence:
      - benchmarks.md
      - coverage.md
  - Reference:
      - api.md
      - pure.md
      - api_pure.md
      - architecture.md
      - adding.md
      - CHANGELOG.md
