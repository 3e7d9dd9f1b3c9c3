"""`ansible-playbook`: its arguments, its files and its environment."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from sidelane_forms.errors import FormError
from sidelane_forms.jobs.output import JobOutputWriter
from sidelane_forms.jobs.plan import JobStep
from sidelane_forms.jobs.runners.process import start_supervisor
from sidelane_forms.jobs.runners.step_context import StepContext
from sidelane_forms.jobs.uploads import get_placeholder_directory
from sidelane_forms.js_values import JsonObject, JsonValue, map_strings
from sidelane_forms.settings import FormsSettings

_INHERITED_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "SSH_AUTH_SOCK")
_DEFAULT_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    # Prevents writing a module's arguments to disk, where an abort would leave them.
    "ANSIBLE_PIPELINING": "true",
    # An import in ansible-core would print this warning at the start of every job's output.
    "PYTHONWARNINGS": "ignore:DSA is deprecated",
}
_FORCED_ENVIRONMENT = {"ANSIBLE_NOCOLOR": "1", "ANSIBLE_FORCE_COLOR": "0", "PYTHONUNBUFFERED": "1"}
_TEMP_DIRECTORY_VARIABLES = ("TMPDIR", "ANSIBLE_LOCAL_TEMP", "ANSIBLE_SSH_CONTROL_PATH_DIR")


def validate_step(settings: FormsSettings, step: JobStep, extravars: JsonObject) -> None:
    build_command(settings, step)
    if not step.allow_jinja_in_extravars:
        mark_unsafe(extravars)


async def run_step(step_context: StepContext, output: JobOutputWriter) -> bool:
    settings, step = step_context.forms.settings, step_context.step
    executable, *arguments = build_command(settings, step)
    secret_vars = step_context.credential_vars
    if step.ansible_credentials:
        credential = step_context.get_credential(step.ansible_credentials)
        secret_vars |= {"ansible_user": credential.user, "ansible_password": credential.password}
    directory = _get_working_directory(settings, step)
    async with start_supervisor(
        directory, lambda path: _build_environment(settings, path)
    ) as process:
        temp_directory = process.temp_directory
        extravars = await _write_uploads(step_context, temp_directory)
        if not step.allow_jinja_in_extravars:
            extravars = mark_unsafe(extravars)
        (temp_directory / "vars.json").write_text(json.dumps(extravars | mark_unsafe(secret_vars)))
        options = [f"--extra-vars=@{temp_directory}/vars.json"]
        if step.vault_credentials:
            (temp_directory / "vault").write_bytes(
                step_context.get_credential(step.vault_credentials).password.encode()
            )
            options.append(f"--vault-password-file={temp_directory}/vault")
        return await process.run_command([executable, *options, *arguments], output)


def build_command(settings: FormsSettings, step: JobStep) -> list[str]:
    """Build the command line of `step`, with `--option=value` so no value parses as an option."""
    directory = _get_working_directory(settings, step)
    _validate_paths(settings, step, directory)
    value_options = [("inventory", source) for source in step.inventory]
    value_options += [("tags", step.tags), ("limit", step.limit)]
    flags = {"--check": step.check, "--diff": step.diff, "-vvv": step.verbose}
    return [
        _find_executable(settings),
        *(f"--{option}={value}" for option, value in value_options if value),
        *(flag for flag, is_set in flags.items() if is_set),
        str(directory / step.playbook),
    ]


def mark_unsafe(value: JsonValue) -> JsonValue:
    """Mark every string in `value` as unsafe, so that Ansible never evaluates it."""
    if isinstance(value, str):
        return {"__ansible_unsafe": value}
    if isinstance(value, list):
        return list(map(mark_unsafe, value))
    if not isinstance(value, dict):
        return value
    # Ansible would fail on such a key, and then read the whole file again as trusted YAML.
    if any(key.startswith("__ansible_") for key in value):
        raise FormError("invalid_request", "No key in the extravars may start with __ansible_.")
    return {key: mark_unsafe(item) for key, item in value.items()}


def _find_executable(settings: FormsSettings) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if executable := shutil.which(settings.ansible_playbook, path=path):
        return str(Path(executable).absolute())
    message = (
        f"{settings.ansible_playbook} is not installed where the forms service runs. "
        "Install sidelane[ansible], or set SIDELANE_ANSIBLE_PLAYBOOK."
    )
    raise FormError("unsupported", message)


def _get_playbooks_directory(settings: FormsSettings) -> Path:
    return (settings.forms_dir or Path()).absolute() / "playbooks"


def _get_working_directory(settings: FormsSettings, step: JobStep) -> Path:
    return _get_playbooks_directory(settings) / step.playbook_sub_path.strip("/")


def _validate_paths(settings: FormsSettings, step: JobStep, directory: Path) -> None:
    """Confine the paths of `step` that a field set to the operator's configured directories."""
    texts = [step.playbook, step.playbook_sub_path, step.tags, step.limit, *step.inventory]
    if any("\0" in text for text in texts):
        raise FormError("invalid_request", "A playbook's path or option contains a NUL character.")
    field_properties = set(step.from_fields)
    if field_properties & {"playbook", "playbookSubPath"}:
        for path in directory, directory / step.playbook:
            _require_path_within(path, [_get_playbooks_directory(settings)], "playbook")
    for source in step.inventory if "inventory" in field_properties else ():
        # Ansible expands `~` and `$`, and runs an inventory that is executable.
        is_expandable = source.startswith("~") or "$" in source
        _require_path_within(
            Path("/") if is_expandable else directory / source,
            settings.readable_directories,
            "inventory",
        )
    if "limit" in field_properties and re.search(r"(^|[\s,:])@", step.limit):
        raise FormError("invalid_request", "A limit from a field cannot name a file with @.")
    if not os.path.isdir(directory):  # noqa: PTH112
        raise FormError("not_found", "The form's directory under playbooks/ does not exist.")


def _require_path_within(path: Path, allowed_directories: list[Path], property_name: str) -> None:
    normalized_path = Path(os.path.normpath(path))
    if not any(
        normalized_path.is_relative_to(os.path.normpath(directory))
        for directory in allowed_directories
    ):
        raise FormError(
            "invalid_request", f"The {property_name} that a field names is outside its directory."
        )


def _build_environment(settings: FormsSettings, temp_directory: Path) -> dict[str, str]:
    names = {*_INHERITED_VARIABLES, *settings.job_environment.replace(",", " ").split()}
    inherited = {k: v for k, v in os.environ.items() if k in names or k.startswith("ANSIBLE_")}
    return (
        _DEFAULT_ENVIRONMENT
        | inherited
        | _FORCED_ENVIRONMENT
        | dict.fromkeys(_TEMP_DIRECTORY_VARIABLES, str(temp_directory))
    )


async def _write_uploads(step_context: StepContext, temp_directory: Path) -> JsonObject:
    extravars = step_context.extravars
    for upload_id in step_context.job_input.payload.uploads:
        await step_context.forms.uploads.write_file(upload_id, temp_directory)
        extravars = _replace_in_strings(
            extravars, get_placeholder_directory(upload_id), str(temp_directory)
        )
    return extravars


def _replace_in_strings(extravars: JsonObject, old: str, new: str) -> JsonObject:
    replaced: JsonObject = map_strings(extravars, lambda text: text.replace(old, new))
    return replaced
