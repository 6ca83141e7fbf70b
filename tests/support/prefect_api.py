"""Questions to a real Prefect server."""


def post(api, password, route, **body):
    from prefect.client.base import PrefectHttpxSyncClient

    # The server answers 503 while its database is busy, and this client tries again.
    with PrefectHttpxSyncClient(auth=tuple(password.split(":")), timeout=60) as client:
        return client.post(f"{api}/{route}", json=body).json()
