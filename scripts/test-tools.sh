# The servers and clients that the tests and benchmarks drive. Source this file, then call
# install_test_tools: it installs what is missing, and exports where each program is.

source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
tools=$(dirname "$scripts_dir")/target/test-tools

install_test_tools() {
    local missing=()
    command -v chromium >/dev/null || missing+=(chromium fonts-dejavu-core)
    command -v javac >/dev/null || missing+=(default-jdk-headless)
    command -v npm >/dev/null || missing+=(nodejs npm)
    command -v curl >/dev/null || missing+=(curl)
    command -v openssl >/dev/null || missing+=(openssl)
    # pip compiles mysqlclient, the driver of ibis.
    command -v mariadb_config >/dev/null || missing+=(libmariadb-dev pkg-config python3-dev)
    system_install "${missing[@]}"

    mkdir -p "$tools"
    python_env "$tools/python" "$scripts_dir/requirements-test.txt" 11 13
    python_env "$tools/lake" "$scripts_dir/requirements-lake.txt" 11 13
    python_env "$tools/gcs" "$scripts_dir/requirements-gcs.txt" 11 13
    python_env "$tools/dbt" "$scripts_dir/requirements-dbt.txt" 11 11
    python_env "$tools/superset" "$scripts_dir/requirements-superset.txt" 11 11
    conda_install "$tools/minio" minio-server=2025.01.20.14.49.07
    conda_install "$tools/mysql" mysql-server=8.4 mysql-client=8.4
    conda_install "$tools/mysql9" mysql-server=9.6
    conda_install "$tools/postgres" postgresql=18
    conda_install "$tools/postgres15" postgresql=15
    debian_unpack "$tools/mariadb" mariadb-server-core mariadb-client-core libmariadb3
    debian_unpack "$tools/mariadb-clients" mariadb-client libmariadb-java
    debian_unpack "$tools/prometheus" prometheus
    debian_unpack "$tools/faketime" faketime libfaketime
    npm_install "$tools/node" mysql2@3.27.0
    npm_install "$tools/azurite" azurite@3.35.0

    export UPFUSE_TEST_TOOLS=$tools
    export UPFUSE_TEST_PYTHON=$tools/python/bin/python
    export UPFUSE_FLIGHTS_DIR=$tools/flights
}
