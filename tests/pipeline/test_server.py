import asyncio

from distributed import LocalCluster

from cosal_dask.cluster.server import replace_lost_workers


def test_a_worker_that_was_lost_at_the_start_is_replaced():
    async def workers_after_a_loss():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
        async with LocalCluster(
            n_workers=2, asynchronous=True, protocol="tcp", **options
        ) as cluster:
            await cluster.scheduler.remove_worker(
                cluster.workers[1].worker_address, stimulus_id="lost"
            )
            assert len(cluster.scheduler.workers) == 1
            await replace_lost_workers(cluster)
            return len(cluster.scheduler.workers)

    assert asyncio.run(workers_after_a_loss()) == 2
