# onnxruntime-web, for the JavaScript example. Its test is skipped without NODE_PATH.
if command -v npm > /dev/null; then
    npm install --prefix "$work/web" --silent --ignore-scripts --no-audit --no-fund onnxruntime-web@1.31.1
    export NODE_PATH="$work/web/node_modules"
fi
