#!/bin/sh
# Makes the folder `local` beside this script, with a config and new secrets for compose.yaml.
# Files that are already there stay as they are.
set -eu
cd "$(dirname "$0")"

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# Each container has a user of its own, which must read these files. The closed folder keeps this machine's out.
umask 022
mkdir -p local/gateway/secrets
chmod 700 local

[ -e local/gateway/team.toml ] ||
    sed 's|^journal = .*|journal = "postgresql://supervisor@postgres:5432/supervisor"|' team.toml \
        >local/gateway/team.toml
users=$(sed -n 's|^[a-z_]*token_file = "/etc/loop-supervisor/secrets/\([^"]*\)".*|\1|p' local/gateway/team.toml)
for name in $users; do
    [ -e "local/gateway/secrets/$name" ] || random >"local/gateway/secrets/$name"
done
touch local/gateway/secrets/provider

if [ ! -e local/postgres.env ]; then
    password=$(random)
    echo "POSTGRES_PASSWORD=$password" >local/postgres.env
    echo "PGPASSWORD=$password" >>local/gateway.env
fi
[ -e local/grafana.env ] || echo "GF_SECURITY_ADMIN_PASSWORD=$(random)" >local/grafana.env

echo "The config is $PWD/local/gateway/team.toml, and the tokens are in secrets/ beside it."
[ -s local/gateway/secrets/provider ] || echo "Put your provider's API key in $PWD/local/gateway/secrets/provider."
