"""The request bodies of `/api/v2`. The forms service validates them, after the caller's roles."""

from typing import Any

from pydantic import ConfigDict, Field

from sidelane_contracts.forms_api.arguments import Arguments, FutureTime, IsoTime, Name, YamlObject


class LaunchOptions(Arguments):
    verbose: bool = Field(False, description="Needs the role option allowVerboseMode.")
    expected_payload_hash: str | None = Field(
        None,
        alias="expectedPayloadHash",
        max_length=200,
        description="The payloadHash that the person approved. Any other payload is refused. "
        "Defaults to the last one that you were shown for these values.",
    )


class SubmitJobRequest(LaunchOptions):
    form: str = Field(alias="formName")
    values: dict[str, Any] | None = Field(None, alias="rawFormData")
    files: dict[str, Any] = {}
    extravars: dict[str, Any] = {}
    credentials: dict[str, Any] = {}


class RelaunchJobRequest(LaunchOptions):
    values: dict[str, Any] | None = Field(None, description="Only the fields that must change.")
    preview: bool = Field(False, description="Give the payload to approve, and launch nothing.")


class DecideJobRequest(Arguments):
    approval_index: int | None = Field(
        None, description="That of the job as you reviewed it. A later approval is then 409."
    )


class ScheduleFields(Arguments):
    # So that a client can send back the response of a GET.
    model_config = ConfigDict(extra="ignore")

    cron: str | None = None
    timezone: str | None = Field(None, description="The IANA time zone of `cron`.")
    run_at: IsoTime | None = None
    one_time_run: bool | None = None
    extra_vars: YamlObject | None = None

    @property
    def timing(self) -> dict[str, Any]:
        cron = None if self.one_time_run else self.cron or None
        return {"cron": cron, "run_at": None if self.one_time_run is False else self.run_at}


class AddFormScheduleRequest(ScheduleFields):
    name: Name
    form: str


class EditFormScheduleRequest(ScheduleFields):
    name: Name | None = None
    form: str | None = None
    enabled: bool | None = None


class LaunchFormScheduleRequest(Arguments):
    run_as: str | None = Field(
        None, description="Confirms the owner when another user's planned run is repeated."
    )


class AddStoredJobRequest(Arguments):
    model_config = ConfigDict(extra="ignore")

    form_name: str
    name: Name
    form_data: YamlObject
    description: str | None = Field(None, max_length=4000)
    expires_at: FutureTime | None = None


class EditStoredJobRequest(Arguments):
    model_config = ConfigDict(extra="ignore")

    name: Name | None = None
    form_data: YamlObject | None = None
    description: str | None = Field(None, max_length=4000)
    expires_at: IsoTime | None = None
