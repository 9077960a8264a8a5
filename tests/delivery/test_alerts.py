"""Each rule is quiet for a healthy service, and fires alone for its own fault."""

import subprocess

import pytest
import yaml

from tests.support.prometheus import DEPLOY, program

GROUPS = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}
ACTIVE = 'model="m",version="1"'
ANSWERED = 'aminet_http_requests_total{{route="/predict",method="POST",status="{}"}}'.format
WITHIN = 'aminet_http_request_seconds_bucket{{route="/predict",le="{}"}}'.format
FEED = 'aminet_feed_last_timestamp_seconds{{stream="{}",outcome="{}"}}'.format
# A first value, and what is added each minute.
HEALTHY = {
    'up{job="aminet"}': "1+0",
    "aminet_database_up": "1+0",
    "aminet_issuer_up": "1+0",
    "aminet_models_folder_up": "1+0",
    ANSWERED(200): "0+100",
    ANSWERED(422): "0+5",
    ANSWERED(503): "0+0",
    **{WITHIN(bound): "0+100" for bound in ("0.25", "1", "+Inf")},
    'aminet_model_faulty{model="m"}': "0+0",
    f"aminet_model_active{{{ACTIVE}}}": "1+0",
    'aminet_model_active{model="m",version="0"}': "0+0",
    f"aminet_monitoring_timestamp_seconds{{{ACTIVE}}}": "0+60",
    f'aminet_refusal_alarm{{{ACTIVE},cause="overloaded"}}': "0+0",
    'aminet_refusal_alarm{cause="body_too_large"}': "0+0",
    **{
        f'aminet_traffic_alarm{{{ACTIVE},check="{check}"}}': "0+0"
        for check in ("silence", "run_stopped", "run_failed", "run_unscored", "run_alerts")
    },
    f'aminet_drift_status{{{ACTIVE},check="scores"}}': "-1+0",
    f'aminet_performance_alarm{{{ACTIVE},check="discrimination"}}': "0+0",
    f'aminet_performance_alarm{{{ACTIVE},check="calibration"}}': "0+0",
    f"aminet_live_predictions{{{ACTIVE}}}": "300+0",
    f"aminet_live_outcomes_known_ratio{{{ACTIVE}}}": "0.9+0",
    FEED("results", "kept"): "0+60",
    FEED("admissions", "kept"): "0+60",
    FEED("results", "no_patient"): "-9000+0",
    'aminet_shadow_faulty{model="m",version="2"}': "0+0",
}
FAULTS = {
    "AminetDown": ("up{", "0+0"),
    "AminetDatabaseDown": ("database_up", "0+0"),
    "AminetIssuerDown": ("issuer_up", "0+0"),
    "AminetFailingRequests": ("503", "0+3"),
    "AminetRefusedRequests": ("422", "0+50"),
    "AminetSlow": ('le="0.25"', "0+50"),
    "AminetModelFaulty": ("model_faulty", "1+0"),
    "AminetModelsFolderLost": ("folder_up", "0+0"),
    "AminetVersionsDisagree": ('version="0"', "1+0"),
    "AminetPatientsRefused": ("overloaded", "1+0"),
    "AminetServiceRefusing": ("body_too_large", "1+0"),
    "AminetSilent": ("silence", "1+0"),
    "AminetDrift": ("drift_status", "1+0"),
    "AminetDiscriminationFell": ("discrimination", "1+0"),
    "AminetMiscalibrated": ("calibration", "1+0"),
    "AminetOutcomesMissing": ("known_ratio", "0.1+0"),
    "AminetShadowFaulty": ("shadow_faulty", "1+0"),
    "AminetMonitoringStale": ("monitoring_timestamp", "0+0"),
    "AminetRunStopped": ("run_stopped", "1+0"),
    "AminetRunFailed": ("run_failed", "1+0"),
    "AminetRunLeftPatients": ("run_unscored", "1+0"),
    "AminetAlertsNotSent": ("run_alerts", "1+0"),
    "AminetFeedQuiet": ('"results",outcome="kept"', "-1000+0"),
    "AminetFeedRejecting": ("no_patient", "0+60"),
}


def test_every_rule_is_tested_and_says_what_to_do():
    assert RULES.keys() == FAULTS.keys()
    assert all(rule["annotations"].keys() == {"summary", "action"} for rule in RULES.values())


@pytest.mark.parametrize("alert", [None, *FAULTS])
def test_a_fault_fires_its_own_alert(alert, tmp_path):
    mark, faulty = FAULTS.get(alert, ("no series", ""))
    minutes = 1450 if alert in (None, "AminetOutcomesMissing") else 45
    series = [
        {"series": name, "values": f"{faulty if mark in name else values}x{minutes}"}
        for name, values in HEALTHY.items()
    ]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minutes}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    file = tmp_path / "test.yml"
    file.write_text(yaml.dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [case]}))
    command = [program("promtool"), "test", "rules", file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
