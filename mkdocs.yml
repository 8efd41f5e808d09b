# `pip install '.[docs]' && mkdocs serve`. Paths below are from the root of the repository, as
# docs/site/pages.py arranges. It also lists under "More" any page that `nav` leaves out.
site_name: specspmv
site_description: Sparse matrix-vector products on machine code generated for your matrix
site_dir: build/site
use_directory_urls: false  # so that the built pages also open as files
exclude_docs: /site/
hooks: [docs/site/pages.py]
watch: [README.md, specspmv]

nav:
  - Home: README.md
  - Getting started:
      - docs/guide.md
      - docs/accelerate.md
      - docs/inputs.md
      - docs/platforms.md
      - examples/README.md
  - Products:
      - docs/api.md
      - docs/powers.md
  - Solves:
      - docs/solvers.md
      - docs/factorize.md
      - docs/preconditioners.md
      - docs/multigrid.md
      - docs/triangular.md
      - docs/eigen-and-least-squares.md
  - Other libraries:
      - docs/torch.md
      - docs/numba.md
      - docs/petsc.md
      - docs/gpu.md
  - Tools:
      - docs/cli.md
      - docs/report.md
      - docs/training.md
  - docs/reference.md
  - docs/performance.md
  - CHANGELOG.md
  - How it works:
      - docs/architecture.md
      - docs/internals/README.md
      - docs/internals/methods.md
      - docs/internals/search.md
      - docs/internals/code.md
      - docs/internals/accelerate.md
      - docs/internals/powers.md
      - docs/internals/solvers.md
      - docs/internals/direct.md
      - docs/internals/preconditioners.md
      - docs/internals/triangular.md
      - docs/internals/files.md
      - docs/internals/platforms.md
      - docs/internals/petsc.md
      - docs/internals/gpu.md
      - docs/internals/benchmarks.md

validation:
  nav: {omitted_files: info}  # the programs that pages link to
  links: {anchors: warn, absolute_links: warn, unrecognized_links: warn}

theme:
  name: material
  font: false  # no page asks another host for anything
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/docstrings.py]
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: false
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
