site_name: placelens
site_description: Embed geotagged photos once, then search and learn from the vectors.
site_dir: build/site
use_directory_urls: false # the built site opens from the file system
exclude_docs: |
  /hooks.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # the theme would load it from a third-party host
  navigation_depth: 3
extra_css: [style.css]

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [service]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_bases: false
            show_source: false

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - Guides:
      - collecting.md
      - embedding.md
      - tables.md
      - places.md
      - aggregating.md
      - pairs.md
      - search.md
      - duplicates.md
      - clustering.md
      - concepts.md
      - functions.md
      - segmentation.md
      - vision-models.md
      - training.md
      - splits.md
      - evaluation.md
      - predicting.md
      - notebooks.md
      - sharing.md
      - tuning.md
      - review.md
      - reports.md
      - trends.md
      - forgetting.md
      - store.md
      - serving.md
      - explore.md
      - cluster.md
      - kubernetes.md
  - Studies:
      - studies.md
      - studies/food-insecurity.md
      - studies/gentrification.md
      - studies/kenyan-food.md
  - Reference:
      - commands.md
      - python.md
      - glossary.md
      - limitations.md
  - Benchmarks:
      - benchmarks/scale.md
      - benchmarks/embedding.md
      - benchmarks/retrieval.md
      - benchmarks/clustering.md
      - benchmarks/geospatial.md
      - benchmarks/aggregation.md
      - benchmarks/training.md
      - benchmarks/evaluation.md
      - benchmarks/tuning.md
      - benchmarks/functions.md
      - benchmarks/collect.md
      - benchmarks/studies.md
      - benchmarks/exports.md
      - benchmarks/reports.md
      - benchmarks/serving.md
      - benchmarks/explore.md
  - Development:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
