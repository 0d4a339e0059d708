site_name: OCBench Data
site_description: Generate, store, serve and learn from the demonstrations of the OCBench manipulation benchmark
site_dir: build/site
use_directory_urls: false # so that the built pages also open straight from the disk

theme:
  font: false # the default fonts are fetched from another site
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., .ci] # a link in .ci gives policies/ the name that it is imported by
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation: # `make docs` turns each of these warnings into a failure
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - Tasks:
      - Overview: tasks.md
      - tasks/block.md
      - tasks/chamber.md
      - tasks/switch.md
      - tasks/hanoi.md
      - tasks/bowling.md
  - Guides:
      - datasets.md
      - demonstrators.md
      - loading.md
      - environments.md
      - training.md
      - policies.md
      - algorithms.md
      - evaluation.md
      - extending.md
  - How to:
      - how-to/subgoal.md
      - how-to/labels.md
      - how-to/mixing.md
      - how-to/write-a-dataset.md
      - how-to/filtered-cloning.md
      - how-to/dagger.md
      - how-to/recurrent-policy.md
      - how-to/action-spaces.md
      - how-to/sensors.md
      - how-to/lerobot.md
  - Reference:
      - results.md
      - api.md
      - format.md
      - performance.md
  - Development:
      - contributing.md
      - architecture.md
