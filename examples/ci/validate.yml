# Copy this file to .github/workflows/ in the repository that holds your solution.
name: Validate the solution

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CHALLENGE: lpcvc2023-segmentation
  # Folders in this repository. Where there is no data, a generated sample stands in.
  SOLUTION: solution
  DATA: data

jobs:
  validate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Install edgeref
        env:
          # A repository variable: the address of a wheel, or git+URL@TAG.
          EDGEREF_SOURCE: ${{ vars.EDGEREF_SOURCE }}
        run: python -m pip install "${EDGEREF_SOURCE:?Set the repository variable EDGEREF_SOURCE}"

      - name: Get the data
        run: test -d "$DATA" || edgeref sample "$CHALLENGE" "$DATA"

      - name: Run and score
        run: edgeref run "$SOLUTION" --challenge "$CHALLENGE" --data "$DATA" --out runs/new

      - name: Report
        if: ${{ !cancelled() && hashFiles('runs/new/result.json') != '' }}
        run: edgeref report runs/new --markdown "$GITHUB_STEP_SUMMARY" --junit runs/new/junit.xml

      - name: Get the base branch
        if: github.event_name == 'pull_request'
        uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false

      - name: Compare with the base branch
        if: github.event_name == 'pull_request'
        # A base that is missing or broken must not block the change that mends it.
        run: |
          if edgeref run "base/$SOLUTION" --challenge "$CHALLENGE" --data "$DATA" --out runs/base; then
            edgeref compare runs/base runs/new --fail-on-regression --markdown "$GITHUB_STEP_SUMMARY"
          else
            echo "The base branch has no accepted run to compare with." >>"$GITHUB_STEP_SUMMARY"
          fi

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: edgeref-report
          path: |
            runs/new/report.html
            runs/new/junit.xml
            runs/new/result.json
