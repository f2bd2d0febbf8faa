# An entry for the test phase of SynthRAD2025; see docs/papers.md.
#   docker build --build-context model=MODEL_FOLDER -t synthct-entry .

# Empty, unless --build-context replaces it.
FROM scratch AS model

FROM python:3.11-slim
COPY pyproject.toml constraints.txt README.md LICENSE /opt/synthct/
COPY src /opt/synthct/src
RUN pip install --no-cache-dir --constraint /opt/synthct/constraints.txt /opt/synthct

# The platform refuses to run a container as root. numba keeps its cache in the user's home.
RUN useradd --create-home entrant && install -d -o entrant /input /output
USER entrant
COPY --from=model --chown=entrant / /opt/model/
# A missing or damaged model stops the build rather than the entry.
RUN python -c "import synthct; [model.method for model in synthct.load_models('/opt/model')]"

ENTRYPOINT ["synthct", "challenge", "container", "--model", "/opt/model"]
