name: onnx-rnn verify
description: Fail the job if an ONNX model has drifted, or is worse than the last one. Needs no TensorFlow and no GPU.

inputs:
  model:
    description: >-
      An ONNX file or a folder, or several, one on each line. By default, the models that pyproject.toml lists.
  reference:
    description: A reference, or a folder of samples. By default, the one beside the model.
  target:
    description: >-
      The runtimes to verify in, with commas between them, as for `onnx-rnn verify --target`. The action installs them,
      but not a GPU's driver or TensorRT.
  require-gpu-reference:
    description: With true, fail unless the reference was recorded on a GPU.
    default: "false"
  baseline:
    description: A JSON report. Fail if an error has grown markedly since.
  labelled:
    description: Inputs and their labels, to score the model on.
  previous:
    description: The model that this one replaces, or a folder of those. Fail if the new one is worse.
  onnxruntime-version:
    description: The version that you deploy. By default, the newest, or for cuda and tensorrt the pinned one.
  arguments:
    description: Further words for `onnx-rnn verify`, one on each line.
  reports:
    description: The folder for report.json, report.xml, report.md and report.html.
    default: onnx-rnn-reports

outputs:
  exit-status:
    description: 0 verified, 1 drift or worse than before, 2 refused, 3 could not verify.
    value: ${{ steps.verify.outputs.exit-status }}

runs:
  using: composite
  steps:
    # This puts its Python on the path, and its libpython too, which self-hosted runners do not find otherwise.
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
    # Inputs reach the scripts through the environment, so that none of them is ever read as code.
    - name: Install the gate
      shell: bash
      env:
        VERSION: ${{ inputs.onnxruntime-version }}
        TARGET: ${{ inputs.target }}
        ONNX_RNN_HOME: ${{ runner.temp }}/onnx-rnn/runtimes
      run: |
        venv=$RUNNER_TEMP/onnx-rnn
        python -m venv --clear "$venv"
        cd "$GITHUB_ACTION_PATH"
        targets=",${TARGET//[[:space:]]/},"
        runtime=("onnxruntime${VERSION:+==$VERSION}")
        if [[ $targets =~ ,(cuda|tensorrt), ]]; then
          runtime=("onnxruntime-gpu[cuda,cudnn]${VERSION:+==$VERSION}")
          if [[ -z $VERSION ]]; then runtime+=(--constraint requirements-cuda.txt); fi
        fi
        # onnxruntime-gpu and onnxruntime must not both be installed.
        grep -v '^onnxruntime>' requirements-gate.txt > "$venv/requirements.txt"
        # pip would install a target's extra only together with TensorFlow.
        python - "$targets" >> "$venv/requirements.txt" <<'END'
        import pathlib, sys, tomllib
        extras = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["optional-dependencies"]
        for target in {"openvino", "tract", "web", "webgpu"} & {*sys.argv[1].split(",")}:
            print(*extras[target], sep="\n")
        END
        "$venv/bin/pip" install --quiet --requirement "$venv/requirements.txt" "${runtime[@]}"
        "$venv/bin/pip" install --quiet --no-deps .
        for target in web arm64; do
          if [[ $targets == *,$target,* ]]; then "$venv/bin/onnx-rnn" setup "$target"; fi
        done
    - id: verify
      name: Verify
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        REFERENCE: ${{ inputs.reference }}
        TARGET: ${{ inputs.target }}
        ONNX_RNN_HOME: ${{ runner.temp }}/onnx-rnn/runtimes
        REQUIRE_GPU: ${{ inputs.require-gpu-reference }}
        BASELINE: ${{ inputs.baseline }}
        LABELLED: ${{ inputs.labelled }}
        PREVIOUS: ${{ inputs.previous }}
        ARGUMENTS: ${{ inputs.arguments }}
        REPORTS: ${{ inputs.reports }}
      run: |
        words=()
        if [[ -n $REFERENCE ]]; then words+=("--reference=$REFERENCE"); fi
        if [[ -n $TARGET ]]; then words+=("--target=${TARGET//[[:space:]]/}"); fi
        if [[ -n $BASELINE ]]; then words+=("--baseline=$BASELINE"); fi
        if [[ -n $LABELLED ]]; then words+=("--labelled=$LABELLED"); fi
        if [[ -n $PREVIOUS ]]; then words+=("--previous=$PREVIOUS"); fi
        case $REQUIRE_GPU in
          true) words+=(--require-gpu-reference) ;;
          false) ;;
          *) echo "require-gpu-reference must be true or false." >&2; exit 2 ;;
        esac
        while read -r word; do
          if [[ -n $word ]]; then words+=("$word"); fi
        done <<< "$ARGUMENTS"
        for ending in json xml md html; do words+=("--report=$REPORTS/report.$ending"); done
        words+=(--)
        while read -r model; do
          if [[ -n $model ]]; then words+=("$model"); fi
        done <<< "$MODEL"
        # A refusal or a crash writes no report, and the one that is there would be another run's.
        rm -f -- "$REPORTS/report.md"
        status=0
        "$RUNNER_TEMP/onnx-rnn/bin/onnx-rnn" verify "${words[@]}" || status=$?
        echo "exit-status=$status" >> "$GITHUB_OUTPUT"
        if [[ -f $REPORTS/report.md ]]; then cat -- "$REPORTS/report.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
