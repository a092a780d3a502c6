# Fails a pull request whose dbt models would expose protected data, and says where.
# Copy it to .github/workflows/ in a dbt project that has a policy.yaml and a profiles.yml.
name: Exposure check

on: pull_request

permissions:
  contents: read
  pull-requests: write
  security-events: write

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: .base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        env:
          PACKAGE: ${{ vars.ACL_LINEAGE_PACKAGE }} # the URL of a wheel, or git+https://…
        run: pip install "$PACKAGE" dbt-duckdb # or your warehouse's adapter

      # `docs generate` compiles, and also lists the columns of the sources. No model is run.
      - name: Compile both branches
        run: |
          dbt deps && dbt docs generate
          cd .base && dbt deps && dbt docs generate

      # With a running service, write `--endpoint URL` in place of `--facts`.
      - name: Check
        run: |
          check() {
            acl-lineage check target/manifest.json --policy policy.yaml \
              --facts .base/target/manifest.json --format "$1"
          }
          check markdown > comment.md || true
          check sarif > check.sarif || true
          check text

      - name: Comment on the pull request
        if: ${{ !cancelled() && hashFiles('comment.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none

      - name: Mark the lines
        if: ${{ !cancelled() && hashFiles('check.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: check.sarif
