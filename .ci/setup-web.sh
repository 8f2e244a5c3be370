# Sourced by .ci/run. Installs onnxruntime-web, which the JavaScript example needs.
npm install --prefix "$work/web" --silent --ignore-scripts --no-audit --no-fund onnxruntime-web@1.31.1
export NODE_PATH="$work/web/node_modules"
